"""How the loop waits. A core that sleeps wakes with cold caches, so it stays awake when a cycle's last frame is due."""

import os
import time
from collections.abc import Callable

import zmq

TICK_MS = 20
_MOST_AWAKE_S, _MOST_LATE_S = 0.02, 0.003  # before and after that frame is due

poll = zmq.backend.zmq_poll


class Pacer:
    def __init__(self) -> None:
        self._frame_came_s = self._last_frame_due_s = 0.0

    def on_frame(self, now_s: float, *, next_is_last: bool) -> None:
        interval_s, self._frame_came_s = now_s - self._frame_came_s, now_s
        self._last_frame_due_s = now_s + interval_s if next_is_last and interval_s < _MOST_AWAKE_S else 0.0

    def wait(self, sockets: list, meanwhile: Callable[[float], None]) -> list:
        """The sockets that are ready, within a tick. While awake, `meanwhile` is told how soon the frame is due."""
        while (due_in_s := self._last_frame_due_s - time.perf_counter()) > -_MOST_LATE_S:
            if ready := poll(sockets, 0):
                return ready
            meanwhile(due_in_s)
            os.sched_yield()
        return poll(sockets, TICK_MS)
