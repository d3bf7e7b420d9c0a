"""Self-calibration, off the loop."""

from collections.abc import Callable
from functools import partial

from cdi_daemon.protocol import CalibrationStatus
from cdi_daemon.workers.process import Worker
from cdi_rtc.camera import Exposures
from cdi_rtc.estimator import Calibration
from cdi_rtc.instrument import Instrument

_STALE_S = 5.0  # without an answer
_LASTING_FAULT_CYCLES = 5


def _job(instrument: Instrument) -> Callable[[tuple], Calibration]:
    from cdi_rtc.supervisor import Supervisor

    calibrator = Supervisor(instrument)
    return lambda exposures: calibrator.update(*exposures)


class Calibrating:
    """Sends the worker a cycle when it is free and `interval_s` has passed. `latest` is its last good answer."""

    def __init__(self, instrument: Instrument, interval_s: float) -> None:
        self.worker = Worker("calibration", partial(_job, instrument))
        self.latest: Calibration | None = None
        self._interval_s, self._updates, self._faulty_cycles = interval_s, 0, 0
        self._sent_s = self._updated_s = -float("inf")

    def offer(self, exposures: Exposures, now_s: float, *, faulty: bool) -> None:
        """A passing fault must not spoil the calibration, but a lasting one may be the calibration's own doing."""
        self._faulty_cycles = self._faulty_cycles + 1 if faulty else 0
        due = now_s - self._sent_s >= self._interval_s and not 0 < self._faulty_cycles < _LASTING_FAULT_CYCLES
        if due and self.worker.submit((exposures.intensity, exposures.light, exposures.frame_count)):
            self._sent_s = now_s

    def tend(self, now_s: float) -> None:
        for outcome in self.worker.collect(now_s):
            if outcome.error is None:
                self.latest, self._updated_s = outcome.value, now_s
                self._updates += 1

    def status(self, now_s: float) -> CalibrationStatus:
        status = CalibrationStatus(state="starting", updates=self._updates)
        if self.latest is not None:
            status.state, status.age_s = "ok", now_s - self._updated_s
            status.gains, status.offsets = self.latest.gains.tolist(), self.latest.offsets.tolist()
        if not self.worker.alive:
            status.state = "dead"
        elif self.worker.error or (self.latest and self.worker.pending and now_s - self._sent_s > _STALE_S):
            status.state = "stale"
        return status
