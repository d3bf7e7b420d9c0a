"""The latest of a daemon's messages. They are read at a steady pace, whatever any browser does."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Any

from cdi_daemon.client import Client
from cdi_daemon.display.curves import Milestones
from cdi_daemon.protocol import Details, Detections, Status, Tracks
from cdi_daemon.viewer.health import missing_peers
from cdi_daemon.viewer.moment import HISTORY_CYCLES, Moment, When
from cdi_rtc.model import Model

SILENCE_S = 3.0

_READ_EVERY_S = 0.02
_LONGEST_WAIT_S = 0.4  # then a page gets the status, though no cycle has come
_UNWATCHED_S = 3.0
_MAX_WAITING = 1000
_SLOW_CYCLES = 4  # a bench whose cycles take minutes is not stale after seconds


class LiveSource:
    length: int | None = None

    def __init__(self, endpoint: str, model: Model, clock: Callable[[], float] = time.monotonic) -> None:
        self._endpoint, self._model, self._clock = endpoint, model, clock
        self._client = Client(endpoint, Detections, Status, Tracks, max_waiting=_MAX_WAITING)
        self._arrived = asyncio.Event()
        self._serial = 0
        self._asked_s = self._status_s = -float("inf")
        self._watched = False
        self._status: Status | None = None
        self._start_run("")

    def _start_run(self, run: str) -> None:
        self._run_name = run
        self.details: Details | None = None
        self._milestones = Milestones()
        self._detections: deque[Detections] = deque(maxlen=10 * HISTORY_CYCLES)  # more, for a paused page
        self._cycle_times_s: deque[float] = deque(maxlen=2)

    @property
    def model(self) -> Model | None:
        return self._model if self.details and self.details.model_sha256 == self._model.sha256 else None

    async def run(self) -> None:
        with contextlib.closing(self):
            while True:
                self.read()
                await asyncio.sleep(_READ_EVERY_S)

    def close(self) -> None:
        self._client.close()

    def read(self) -> None:
        watched = self._clock() - self._asked_s < _UNWATCHED_S
        if watched != self._watched:  # the daemon makes `details` only for a subscriber
            socket, self._watched = self._client.socket, watched
            (socket.subscribe if watched else socket.unsubscribe)(Details.topic)
        for message in islice(iter(lambda: self._client.receive(0), None), _MAX_WAITING):
            self._take(message)

    def _take(self, message: Any) -> None:
        if message.run != self._run_name:
            self._start_run(message.run)
        match message:
            case Details():
                self.details = message
                self._serial += 1
                self._arrived.set()
            case Detections():
                self._detections.append(message)
                self._cycle_times_s.append(self._clock())
            case Status():
                self._status, self._status_s = message, self._clock()
            case Tracks():
                self._milestones.add(message)

    async def moment(self, when: When) -> Moment:
        """Wait briefly for a cycle other than `after`. A page that names none wants only the daemon's health."""
        if when.after is not None:
            self._asked_s = self._clock()
            if when.after == self._serial or not self._watched:  # what was kept from an earlier visit may be old
                self._arrived.clear()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._arrived.wait(), _LONGEST_WAIT_S)
        details = None if when.after in (None, self._serial) else self.details
        recent = list(self._detections)[-HISTORY_CYCLES:]
        return Moment(self._serial, details, self._live_status(), self._milestones.curves, recent, self._outages())

    def _live_status(self) -> Status | None:
        return self._status if self._clock() - self._status_s < SILENCE_S else None

    def _outages(self) -> list[str]:
        if self._status is None:
            return [f"Waiting for the daemon at {self._endpoint}."]
        if self._live_status() is None:
            return [f"No word from the daemon at {self._endpoint} for {self._clock() - self._status_s:.0f} s."]
        outages = missing_peers(self._status)
        if not outages and self._status.state != "running":
            outages.append(f"The loop is not running: {self._status.state}.")
        times_s = self._cycle_times_s
        if times_s and (age_s := self._clock() - times_s[-1]) > SILENCE_S:
            period_s = times_s[-1] - times_s[0] if len(times_s) == 2 else self._status.uptime_s
            if outages or age_s > _SLOW_CYCLES * period_s:
                outages.append(f"The last cycle was {age_s:.0f} s ago.")
        return outages

    def history(self, when: When, cycle: int) -> list[Detections]:
        return [detections for detections in self._detections if detections.cycle <= cycle][-HISTORY_CYCLES:]

    def tracks(self, when: When) -> Tracks | None:
        return self._milestones.curves[-1] if self._milestones.curves else None
