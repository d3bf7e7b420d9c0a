"""The simulated bench as one more bridge: a free-running camera and a mirror controller."""

import threading
import time
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from cdi_daemon.bridges.bridge import Bridge
from cdi_daemon.bridges.stamps import Exposure, now_ns
from cdi_rtc.errors import InputError
from cdi_rtc.instrument import cycle_probes
from cdi_sim.bench import Bench
from cdi_sim.timeline import Timeline

_LONGEST_WAIT_S = 0.2  # in one `grab`, so that a long exposure does not hold up a stopping bridge


class SimulatedBench:
    """`grab`, `apply` and `base` as a `Bridge` wants them, and that `bridge`.

    With `frames_per_state`, the bench steps through the probes by itself, for a daemon that only listens.
    """

    def __init__(self, bench: Bench, frames_per_state: int | None = None) -> None:
        self.bench = bench
        self.bridge = Bridge(
            self.grab,
            self.apply,
            actuators=bench.base_nm.shape,
            max_stroke=bench.description.mirror.stroke_nm,
            base=self.base,
            lag_frames=0,
        )
        self._timeline = Timeline(bench)
        self._frames_per_state = frames_per_state
        self._probe_nm = np.zeros_like(bench.base_nm)
        self._mirror_lock = threading.Lock()
        self._period_ns = round(1e9 * bench.description.timing.exposure_s)
        self._zero_ns = now_ns() - round(1e9 * bench.time_s)
        self._next_frame = 0
        self._state = self._frames_in_state = self._moved_ns = 0

    def grab(self) -> Exposure | None:
        """The newest whole exposure. They follow each other without a gap, whether or not anyone takes them."""
        self._step_probes()
        wait_s = ((self._next_frame + 1) * self._period_ns - self._elapsed_ns()) / 1e9
        time.sleep(min(max(wait_s, 0), _LONGEST_WAIT_S))
        with self._mirror_lock:  # any move that this frame should show is then in the timeline
            newest = self._elapsed_ns() // self._period_ns - 1
        if newest < self._next_frame:
            return None
        self._next_frame = newest + 1
        start_ns = newest * self._period_ns
        self._frames_in_state += start_ns >= self._moved_ns
        light = self._timeline.light(start_ns / 1e9, (start_ns + self._period_ns) / 1e9)
        description = self.bench.description
        return Exposure(
            self.bench.record(light),
            exposure_s=description.timing.exposure_s,
            angle_deg=self.bench.angle_deg if description.sky.rotation_deg_per_s else None,
            start_ns=self._zero_ns + start_ns,
        )

    def apply(self, shape_nm: NDArray) -> bool:
        with self._mirror_lock:
            self._probe_nm = shape_nm
            return self._timeline.move(self._elapsed_ns() / 1e9, shape_nm)

    def base(self) -> NDArray:
        return self.bench.base_nm

    def set_base(self, shape_nm: NDArray) -> None:
        """Change the controller's own shape, as a dark-hole loop does."""
        with self._mirror_lock:
            self.bench.base_nm = np.array(shape_nm, np.float32).reshape(self._probe_nm.shape)
            self._timeline.move(self._elapsed_ns() / 1e9, self._probe_nm)

    def _elapsed_ns(self) -> int:
        return now_ns() - self._zero_ns

    def _step_probes(self) -> None:
        if self._frames_per_state and self._frames_in_state >= self._frames_per_state:
            instrument, timing = self.bench.instrument, self.bench.description.timing
            self._state = (self._state + 1) % instrument.states
            probe = cycle_probes(instrument.pairs)[self._state]
            with suppress(InputError):  # the bridge is stopping, or has logged why it refuses
                self.bridge.set_probe(probe, instrument.mirror_shape(probe))
            self._frames_in_state = 0
            self._moved_ns = self._elapsed_ns() + round(1e9 * (timing.lag_s + timing.settling_s))
