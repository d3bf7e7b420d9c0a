"""Checks that the adapters of real mirrors share."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from cdi_rtc.errors import InputError

Handle = TypeVar("Handle")

ANSWER_S = 0.5
"""A controller that has not confirmed a shape after this long is taken not to hold it."""

_TOLERATED_LOSS = 0.02  # of the probe's norm
_RECHECK_S = 1.0


def fell_short(probe: NDArray, expected: NDArray, reached: NDArray) -> bool:
    """Whether the mirror lost part of the probe. Actuators that the probe leaves alone may be stuck or clipped."""
    lost = np.minimum(np.abs(reached - expected), np.abs(probe))
    return not np.linalg.norm(lost) <= _TOLERATED_LOSS * np.linalg.norm(probe)


def leaves_range(probe: NDArray, total: NDArray, limits: tuple[float, float] | None) -> bool:
    """Whether the probe drives an actuator beyond the mirror's limits, or further beyond them."""
    if limits is None:
        return False
    return bool(((probe < 0) & ~(total >= limits[0]) | (probe > 0) & ~(total <= limits[1])).any())


@contextlib.contextmanager
def claim(folder: Path, stream: str) -> Iterator[BinaryIO]:
    """Be the only bridge on a mirror's stream. The claim ends with the process; what its file holds outlives it."""
    path = folder / f"cdi-daemon-{quote(stream, safe='')}.lock"
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "r+b", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another bridge is driving {stream}") from None
        yield file


class Reopening(Generic[Handle]):
    """A handle on a stream that its owner may delete and make anew, which leaves old handles on dead memory."""

    def __init__(self, connect: Callable[[], Handle], identity: Callable[[], object]) -> None:
        self._connect, self._identity = connect, identity
        self.handle = connect()
        self._known, self._checked_s = identity(), time.monotonic()

    def refresh(self) -> bool:
        """Follow the stream if it was made anew, and say so. Cheap: it looks once a second."""
        if time.monotonic() - self._checked_s < _RECHECK_S:
            return False
        self._checked_s = time.monotonic()
        with contextlib.suppress(FileNotFoundError, InputError):  # gone for now; the old handle stays harmless
            if (identity := self._identity()) != self._known:
                old, self.handle, self._known = self.handle, self._connect(), identity
                old.close()  # type: ignore[attr-defined]
                return True
        return False
