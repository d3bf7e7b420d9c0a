"""Feeds the frames that the sequencer takes to the pipeline."""

import time

import numpy as np
from numpy.typing import NDArray

from cdi_daemon.cycle import FRAME_LOG, Cycle, begin_cycle, mean_angle_deg
from cdi_daemon.protocol import Detections, Frame, candidates_of
from cdi_rtc.pipeline import Pipeline
from cdi_rtc.results import CANDIDATE
from cdi_rtc.sequencer.events import Take

_QUICK_S = 0.0015  # a slower detection outgrows the caches, and would hold the mirror up
_REHEARSAL_LEAD = (1.5, 2.5)  # how long before the last frame is due, in times of a detection


class CycleBuilder:
    """After the last `add` of a cycle, `rows` are its candidates and `last` is its last frame."""

    last: Take

    def __init__(self, pipeline: Pipeline, visits: tuple[int, ...], frames_per_state: int) -> None:
        self.pipeline = pipeline
        self.rows: NDArray = np.empty(0, CANDIDATE)
        self._has_unprobed, self._camera = 0 in visits, pipeline.instrument.camera
        self._frames_per_cycle, self._frames_left = len(visits) * frames_per_state, 0
        self._detect_s, self._rehearsed = _QUICK_S, False
        self._kept: list[tuple[Take, float]] | None = None
        self._angles_deg: list[float] = []
        self._first_exposure_s: float | None = None
        self._exposure_is_relative = bool(self._camera.peak_counts and not self._camera.exposure_s)

    def begin(self, *, keep_frames: bool) -> None:
        self._kept, self._angles_deg = [] if keep_frames else None, []
        self._frames_left, self._rehearsed = self._frames_per_cycle, False
        begin_cycle(self.pipeline, has_unprobed=self._has_unprobed)

    def add(self, take: Take) -> None:
        frame = take.frame
        brightness = self._brightness(frame)
        self.pipeline.add(take.mirror.probe, frame.array, brightness)
        if take.last:
            started_s = time.perf_counter()
            self.last, self.rows = take, self.pipeline.detect()
            self._detect_s = time.perf_counter() - started_s
        self._frames_left -= 1
        if frame.angle_deg is not None:
            self._angles_deg.append(frame.angle_deg)
        if self._kept is not None:
            self._kept.append((take, brightness))

    @property
    def is_quick(self) -> bool:
        return self._detect_s < _QUICK_S

    @property
    def awaits_last_frame(self) -> bool:
        return self._frames_left == 1

    def rehearse(self, due_in_s: float) -> None:
        """Just before the last frame is due, detect once for nothing: warm caches save a quarter of the real run."""
        has_time = self.is_quick and _REHEARSAL_LEAD[0] < due_in_s / self._detect_s < _REHEARSAL_LEAD[1]
        if not self.awaits_last_frame or self._rehearsed or not has_time or self.pipeline.method != "default":
            return
        self._rehearsed = True
        with self.pipeline.detector.exposures.as_if_complete():
            candidates_of(self.pipeline.detect())

    def _brightness(self, frame: Frame) -> float:
        brightness = self._camera.brightness(frame.exposure_s, frame.flux)
        if self._exposure_is_relative and frame.exposure_s:  # no EXPTIME: PEAK is taken to hold for the first frame
            self._first_exposure_s = self._first_exposure_s or frame.exposure_s
            return brightness * frame.exposure_s / self._first_exposure_s
        return brightness

    def detections(self, number: int, run: str) -> Detections:
        frame = self.last.frame
        return Detections(
            cycle=number,
            last_frame_id=frame.frame_id,
            latency_us=0.0,
            candidates=candidates_of(self.rows),
            fault=self.pipeline.fault,
            end_ns=frame.end_ns,
            run=run,
        )

    @property
    def angle_deg(self) -> float | None:
        return mean_angle_deg(self._angles_deg)

    def kept_cycle(self, detections: Detections, resets: int) -> Cycle | None:
        """The whole cycle, if it was begun with `keep_frames`."""
        if self._kept is None:
            return None
        log = np.array([_log_row(take, brightness) for take, brightness in self._kept], FRAME_LOG)
        frames = [take.frame.array for take, _ in self._kept]
        return Cycle(detections.cycle, frames, log, self.rows, detections.latency_us, detections.fault, resets)


def _log_row(take: Take, brightness: float) -> tuple:
    frame, mirror = take.frame, take.mirror
    optional = (np.nan if value is None else value for value in (frame.exposure_s, frame.flux, frame.angle_deg))
    state = mirror.probe, mirror.seq, mirror.time_ns, (mirror.base_id + 2**63) % 2**64 - 2**63
    return frame.frame_id, frame.start_ns, frame.end_ns, *optional, brightness, *state
