"""How long the light takes to follow a command, from steps of the mirror at all phases of the camera's frame."""

import math
import time
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cdi_daemon.check.findings import Finding
from cdi_daemon.check.link import Link
from cdi_rtc.errors import InputError
from cdi_rtc.instrument import Instrument

_STEPS = 16
_MOST_PIXELS = 4096
_FIRST_STEP_FRAMES = 12
_RESTING_FRAMES = 3  # at the end of each step; they give its final level
_SETTLED = 0.01  # of the step
_GRID = 81


@dataclass(frozen=True)
class Timing:
    period_s: float
    lag_s: float  # from the controller's stamp until the light begins to change
    settling_s: float  # from then until it has stopped, were it to change at a steady rate
    settle_s: float  # the setting that keeps every unsettled frame out, given the bridge's stamps

    def findings(self) -> list[Finding]:
        measured = f"lag {1e3 * self.lag_s:.1f} ms, settling {1e3 * self.settling_s:.1f} ms"
        advice = (
            f"Put settle_s = {self.settle_s:g} under [sequence] in the settings, or blended frames are taken."
            if self.settle_s
            else ""
        )
        return [Finding("timing", f"{measured}, {1 / self.period_s:.4g} frames a second", advice)]


@dataclass(frozen=True, eq=False)
class _Step:
    """The frames that followed a command. Times are from its stamp."""

    starts_s: NDArray
    ends_s: NDArray
    counts: NDArray  # (frames, pixels)
    exposure_s: float | None


def _record(link: Link, pixels: NDArray, probe: int, dwell_s: float, then_frames: int) -> _Step:
    state, rows = link.show(probe), []
    for frame in link.frames(state):
        start_s, end_s = ((stamp_ns - state.time_ns) / 1e9 for stamp_ns in (frame.start_ns, frame.end_ns))
        if end_s > 0:
            rows.append((start_s, end_s, frame.array.ravel()[pixels].astype(np.float32) / (frame.flux or 1)))
        then_frames -= start_s >= dwell_s
        if then_frames == 0:
            break
    starts_s, ends_s, counts = map(np.array, zip(*rows, strict=True))
    return _Step(starts_s, ends_s, np.nan_to_num(counts, posinf=0, neginf=0), frame.exposure_s)


def _first_step(link: Link, pixels: NDArray, pair: int, longest_s: float) -> tuple[NDArray, float] | None:
    """Pixel weights that show the pair's push best, and roughly when it was over. None if it does not show."""
    before, after = (_record(link, pixels, probe, longest_s, _FIRST_STEP_FRAMES) for probe in (0, pair))
    off, on = before.counts[-_FIRST_STEP_FRAMES:], after.counts[-_FIRST_STEP_FRAMES:]
    # Half the frames make the weights and the rest test them, so that noise cannot pass for a step.
    level = np.abs(on[::2] + off[::2]).mean(0)
    weights = (on[::2] - off[::2]).mean(0) / (level + np.median(level) + 1e-30)
    low, high = off[1::2] @ weights, on[1::2] @ weights
    height, scatter = high.mean() - low.mean(), np.hypot(low.std(), high.std())
    if not height > 8 * scatter:
        return None
    unsettled = np.abs(after.counts @ weights - high.mean()) > max(0.1 * height, 5 * scatter)
    return weights, float(np.max(after.ends_s[:-_FIRST_STEP_FRAMES][unsettled[:-_FIRST_STEP_FRAMES]], initial=0))


def measure_timing(link: Link, instrument: Instrument, longest_s: float) -> Timing | None:
    """None if no probe shows in single frames. `longest_s` bounds lag and settling together."""
    pixels = np.flatnonzero(instrument.region)
    pixels = pixels[:: math.ceil(len(pixels) / _MOST_PIXELS)]
    for pair in range(1, instrument.pairs + 1):
        if first := _first_step(link, pixels, pair, longest_s):
            break
    else:
        return None
    weights, over_s = first
    if over_s > 0.9 * longest_s + 3 * _period_s([_record(link, pixels, pair, 0, 4)]):
        raise InputError(f"the light was still changing {over_s:.2g} s after a command; raise --longest-lag-s")
    steps = [_record(link, pixels, 0, 1.5 * over_s, _RESTING_FRAMES)]
    for index in range(_STEPS):
        time.sleep(_period_s(steps) * (index * 0.618 % 1))
        steps.append(_record(link, pixels, 0 if index % 2 else pair, 1.5 * over_s, _RESTING_FRAMES))
    return _timing_of(steps, weights)


def _period_s(steps: list[_Step]) -> float:
    return float(np.percentile(np.concatenate([np.diff(step.starts_s) for step in steps]), 30))


def _frame_times_s(steps: list[_Step]) -> tuple[float, float, float]:
    """The camera's period, its exposure, and how long before an exposure's true start it is stamped."""
    period_s, stated_s = _period_s(steps), steps[0].exposure_s
    if stated_s:
        gaps = np.concatenate([np.diff(step.starts_s) for step in steps]) / stated_s
        if np.allclose(gaps, gaps.round(), rtol=0, atol=1e-3):  # the camera's own stamps, whatever frames were lost
            return stated_s, stated_s, 0.0
    exposure_s = min(stated_s or period_s, period_s)
    # A bridge stamps starts whole frames early, for safety; the exposure ends with the last of those periods.
    spans = np.concatenate([step.ends_s - step.starts_s for step in steps]) / period_s
    periods = math.floor(np.percentile(spans, 10) + 0.2)
    return period_s, exposure_s, max(periods * period_s - exposure_s, 0)


def _timing_of(steps: list[_Step], weights: NDArray) -> Timing:
    signals = [step.counts @ weights for step in steps]
    levels = [np.median(signal[-_RESTING_FRAMES:]) for signal in signals]
    progress = [(signal - old) / (new - old) for signal, old, new in zip(signals[1:], levels, levels[1:], strict=False)]
    scatter = np.concatenate([np.diff(each[-_RESTING_FRAMES:]) for each in progress]).std()
    done = np.concatenate(progress)
    starts_s = np.concatenate([step.starts_s for step in steps[1:]])

    period_s, exposure_s, early_s = _frame_times_s(steps)
    lag_s, settling_s = _fit_ramp(starts_s + early_s, exposure_s, done)

    last_blend_s = np.max(starts_s[np.abs(done - 1) > max(_SETTLED, 4 * scatter)], initial=-np.inf)
    over_s = lag_s + settling_s - early_s
    needed_s = max(last_blend_s, over_s if over_s > 2 * exposure_s / _STEPS else 0)  # no finer than the steps' phases
    settle_s = float(f"{1.1 * needed_s + period_s / _STEPS:.2g}") if needed_s > 0 else 0.0
    return Timing(period_s, lag_s, settling_s, settle_s)


def _fit_ramp(starts_s: NDArray, exposure_s: float, done: NDArray) -> tuple[float, float]:
    """The start and length of the steady change whose means over the exposures are nearest to `done`."""
    reach_s = max(float(starts_s.max()), exposure_s)
    best = np.full(2, reach_s / 2)
    keep = slice(None, None, math.ceil(len(done) / 1000))
    for width_s in reach_s / 2, reach_s / 16, reach_s / 128:
        lags, lengths = (np.maximum(centre + np.linspace(-width_s, width_s, _GRID), 0) for centre in best)
        misfits = [
            np.abs(_ramp_means(starts_s[keep] - lag, exposure_s, lengths[:, None]) - done[keep]).sum(1) for lag in lags
        ]
        row, column = np.unravel_index(np.argmin(misfits), (_GRID, _GRID))
        best = np.array([lags[row], lengths[column]])
    return float(best[0]), float(best[1])


def _ramp_means(starts_s: NDArray, exposure_s: float, length_s: NDArray) -> NDArray:
    def area(time_s: NDArray) -> NDArray:
        return np.clip(time_s, 0, length_s) ** 2 / (2 * length_s + 1e-30) + np.maximum(time_s - length_s, 0)

    return (area(starts_s + exposure_s) - area(starts_s)) / exposure_s
