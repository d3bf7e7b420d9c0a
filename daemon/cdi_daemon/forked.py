"""Spreads unrelated pieces of work over forked processes, which start with the parent's kernels already warm."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")

_QUEUED_PER_WORKER = 3
_work: Callable[..., Any]


def usable_cores() -> int:
    """1 where forking is not safe."""
    may_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    return len(os.sched_getaffinity(0)) if may_fork else 1


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _start_worker(work: Callable[..., Any]) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _do(arguments: tuple) -> Any:
    return _work(*arguments)


def forked_starmap(work: Callable[..., Result], arguments: Iterable[tuple], workers: int) -> Iterator[Result]:
    """As `itertools.starmap`: in order, and taking arguments only a little ahead of the results."""
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (work,)) as pool:
        waiting: deque[Future[Result]] = deque()
        for each in arguments:
            waiting.append(pool.submit(_do, each))
            if len(waiting) >= _QUEUED_PER_WORKER * workers:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
