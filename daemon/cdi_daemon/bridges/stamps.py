"""Time stamps for cameras that give none, erring on the side of a longer exposure."""

import time
from collections import deque
from dataclasses import dataclass

from numpy.typing import NDArray

from cdi_rtc.errors import InputError

MAX_LAG_FRAMES = 100
_EPOCH_NS = time.time_ns() - time.monotonic_ns()


def now_ns() -> int:
    """The bridge's clock: Unix time as of this process's start, and no jumps after it."""
    return time.monotonic_ns() + _EPOCH_NS


@dataclass(frozen=True, eq=False)
class Exposure:
    """A frame, and what else the camera knows of it. Times are on `now_ns`."""

    counts: NDArray
    exposure_s: float | None = None
    flux: float | None = None
    angle_deg: float | None = None
    start_ns: int | None = None  # no later than the exposure's true start
    arrived_ns: int | None = None  # when the camera delivered it, if that was before `grab` returned


class StartTimes:
    """Bounds each exposure's start by the arrival of an earlier frame.

    A free-running camera exposes one frame while it reads out the one before, so the previous arrival is too late a
    bound by the read-out time. `lag_frames` is that time in frame periods, rounded up.
    """

    def __init__(self, lag_frames: int) -> None:
        if not 0 <= lag_frames <= MAX_LAG_FRAMES:
            raise InputError(f"the camera's lag must be 0 to {MAX_LAG_FRAMES} frames, not {lag_frames}")
        self._arrivals_ns: deque[int] = deque(maxlen=lag_frames + 1)

    def of(self, exposure: Exposure, now_ns: int) -> int | None:
        """When the exposure that has just been grabbed began, at the earliest. None for the first few."""
        bound_ns = self._arrivals_ns[0] if len(self._arrivals_ns) == self._arrivals_ns.maxlen else None
        self._arrivals_ns.append(now_ns if exposure.arrived_ns is None else min(exposure.arrived_ns, now_ns))
        return bound_ns if exposure.start_ns is None else exposure.start_ns
