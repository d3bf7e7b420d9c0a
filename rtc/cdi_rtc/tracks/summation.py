"""Weighted sums of the incoherent map, in memory that does not grow.

Sums are arrays (2, 4, y, x): even and odd cycles apart, then the planes named below.
"""

import numpy as np
from numpy.typing import NDArray

from cdi_rtc.instrument import Window
from cdi_rtc.jit import kernel
from cdi_rtc.results import Maps
from cdi_rtc.tracks.grid import Grid

WEIGHT, LIGHT, NOISE, MODEL = range(4)  # the sums of w, w x light, w^2 x noise variance and w x model error

_SLACK_PX = 0.1  # how far the field's edge may turn before the pixels are placed anew
_SUDDEN, _FOLLOWING = np.float32(4), np.float32(0.25)
_LEAST_VARIANCE = np.float32(1e-33)
_APERTURE_FWHM = 1.7


@kernel
def _add(light: NDArray, noise: NDArray, model: NDArray, usual: NDArray, targets: NDArray, sums: NDArray) -> None:
    """Weights follow the variance of earlier cycles: a cycle's own goes with its noise, and biases the mean."""
    weights, lights, noises, models = sums[WEIGHT], sums[LIGHT], sums[NOISE], sums[MODEL]
    for pixel in range(len(light)):
        variance = noise[pixel] + model[pixel] + _LEAST_VARIANCE
        if targets[pixel] < 0 or not abs(light[pixel]) + variance < np.inf:
            continue
        before = usual[pixel] if usual[pixel] < _SUDDEN * variance < _SUDDEN * _SUDDEN * usual[pixel] else variance
        usual[pixel] = before + _FOLLOWING * (variance - before)
        weight, target = np.float32(1) / before, np.uint64(targets[pixel])
        weights[target] += weight
        lights[target] += weight * light[pixel]
        noises[target] += weight * min(weight * (noise[pixel] + _LEAST_VARIANCE), _SUDDEN)
        models[target] += weight * np.sqrt(model[pixel])


@kernel
def _means(total: NDArray, out: NDArray) -> None:
    even, odd = total[0], total[1]
    for i in range(out.shape[1]):
        share = 1 / (even[WEIGHT, i] + odd[WEIGHT, i])  # where this is infinite, the means are NaN
        out[0, i] = (even[LIGHT, i] + odd[LIGHT, i]) * share
        out[1, i] = (even[NOISE, i] + odd[NOISE, i]) * share * share
        out[2, i] = ((even[MODEL, i] + odd[MODEL, i]) * share) ** 2


def means(sums: NDArray) -> NDArray:
    """float32 (3, y, x): the mean light, its noise variance, and its model variance if that error repeats in full."""
    out = np.empty((3, *sums.shape[2:]), np.float32)
    _means(sums.reshape(2, 4, -1), out.reshape(3, -1))
    return out


@kernel
def _aperture(sums: NDArray, place: complex, fwhm_px: float, model_scale: float) -> tuple[float, float]:
    half, column, row = int(_APERTURE_FWHM * fwhm_px + 1), round(place.real), round(place.imag)
    total = core = power = light = matched = variance = 0.0
    for y in range(max(row - half, 0), min(row + half + 1, sums.shape[2])):
        for x in range(max(column - half, 0), min(column + half + 1, sums.shape[3])):
            weight = weighted = noise = model = 0.0
            for part in range(len(sums)):
                weight, weighted = weight + sums[part, WEIGHT, y, x], weighted + sums[part, LIGHT, y, x]
                noise, model = noise + sums[part, NOISE, y, x], model + sums[part, MODEL, y, x]
            shape = np.exp2(-4 * ((x - place.real) ** 2 + (y - place.imag) ** 2) / fwhm_px**2)
            total, core, power = total + weight, core + weight * shape, power + weight * shape**2
            light, matched = light + weighted, matched + weighted * shape
            variance += shape**2 * (noise + (model_scale * model) ** 2)
    information = power - core**2 / total
    if not information > 0.05 * power:
        return 0.0, np.inf
    return (matched - core / total * light) / information, np.sqrt(variance / power / information)


def aperture_flux(sums: NDArray, place: complex, fwhm_px: float, model_scale: float) -> tuple[float, float]:
    """A quick flux and its error at a fixed place, over a flat background, for comparing parts of the sum."""
    return _aperture(sums, complex(place), float(fwhm_px), float(model_scale))


class Sum:
    """`recent` holds the cycles since the last `merge`, and `total` those before it."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.recent = np.zeros((2, 4, *grid.swept.shape))
        self.total = np.zeros_like(self.recent)
        self.clear()

    def clear(self) -> None:
        self.recent[:] = self.total[:] = self.grid.swept[:] = self.cycles = 0
        self._placed: tuple[Window, float] | None = None
        self._left_out: NDArray | None = None

    def leave_out(self, pixels: NDArray) -> None:
        """From now on, skip these true pixels of the frame."""
        self._left_out = pixels
        if self._placed:
            self._place(*self._placed)

    def add(self, maps: Maps, angle_deg: float = 0.0) -> None:
        if self._placed is None or self._placed[0] != maps.window:
            self._usual = np.zeros(maps.incoherent.size, np.float32)
            self._place(maps.window, angle_deg)
        elif np.radians(abs(angle_deg - self._placed[1])) * self.grid.reach_px > _SLACK_PX:
            self._place(maps.window, angle_deg)
        light, noise, model = (
            np.ascontiguousarray(image, np.float32).ravel()
            for image in (maps.incoherent, maps.noise_variance, maps.model_variance)
        )
        _add(light, noise, model, self._usual, self._targets.ravel(), self.recent[self.cycles % 2].reshape(4, -1))
        self.cycles += 1

    def merge(self) -> None:
        self.total += self.recent
        self.recent[:] = 0

    def _place(self, window: Window, angle_deg: float) -> None:
        self._placed, self._targets = (window, angle_deg), self.grid.targets(window, angle_deg)
        if self._left_out is not None:
            self._targets[self._left_out[window]] = -1
