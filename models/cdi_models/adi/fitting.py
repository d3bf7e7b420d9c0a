"""Flux and sub-pixel position: subtract the sources, estimate the speckles again, and move until nothing is left."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cdi_models.adi.mixture import Mixture
from cdi_models.adi.sky import Sky

_MOST_ITERATIONS = 16
_TOLERANCE_SIGMA = 0.15
_STEP_FWHM = 0.2  # of the finite differences, and the most that a source moves at once
_ROAMING_FWHM = 0.6
_CURVATURE_PER_FWHM2 = 6.0  # of the response to a source, to begin with
_NEAR_FWHM = 0.75


class Sources(NamedTuple):
    offsets: NDArray  # north-up, from the star, as x + iy
    contrasts: NDArray  # (sources, channels)

    def plus(self, others: Self) -> Self:
        return type(self)(*(np.concatenate(pair) for pair in zip(self, others, strict=True)))

    def only(self, chosen: NDArray) -> Self:
        return type(self)(self.offsets[chosen], self.contrasts[chosen])


def cross(sky: Sky, offsets: NDArray) -> tuple[NDArray, float]:
    """(sources, 5): each offset, then a step outwards, inwards, anticlockwise and clockwise; and that step."""
    step_px = _STEP_FWHM * sky.fwhm_px
    return offsets[:, None] + step_px * np.outer(offsets / abs(offsets), [0, 1, -1, 1j, -1j]), step_px


class _Secant:
    """Newton steps for one kind of parameter of every source, with a slope learnt from the last step.

    The paper's Hessian holds the speckles fixed, but they absorb part of any change, so its steps fall short.
    """

    def __init__(self, slope: NDArray, most_change: float) -> None:
        self.slope, self._most_change = slope, most_change
        self._last: NDArray | None = None

    def step(self, excess: NDArray) -> NDArray:
        """`excess` is (sources, parameters)."""
        if self._last is not None:
            left = (excess * self._last).sum(axis=1) / np.maximum((self._last**2).sum(axis=1), 1e-300)
            self.slope = self.slope * np.clip(1 - left, 1 / self._most_change, self._most_change)
        self._last = excess
        return excess / self.slope[:, None]


def fit(sky: Sky, mixture: Mixture, start: Sources, throughput: NDArray, scatter: NDArray) -> Sources:
    """All the sources together. `throughput` guesses each one's b / a per unit contrast; `scatter` is its score's."""
    speckles, spectrum, (offsets, contrasts) = sky.speckles, sky.spectrum, start
    near, ones = sky.near(offsets, _NEAR_FWHM * sky.fwhm_px), np.ones(len(offsets))
    flux, colour = _Secant(throughput, 3), _Secant(np.maximum(throughput, ones), 2)
    radial, tangential = (_Secant(ones * _CURVATURE_PER_FWHM2 / sky.fwhm_px**2, 1.5) for _ in range(2))
    for _ in range(_MOST_ITERATIONS):
        b, a = speckles.respond(speckles.with_sources(speckles.residuals, offsets, -contrasts), mixture, near)
        points, step_px = cross(sky, offsets)
        b, a = sky.total(b, speckles.turns, points), np.maximum(sky.total(a, speckles.turns, offsets), 1e-30)
        summed_a = spectrum**2 @ a
        excess = np.tensordot(spectrum, b, 1) / summed_a[:, None]
        outwards, sideways = (excess[:, [1]] - excess[:, [2]]) / 2, (excess[:, [3]] - excess[:, [4]]) / 2
        by_channel = (b[..., 0] / a).T - excess[:, :1] * spectrum

        contrasts = contrasts + flux.step(excess[:, :1]) * spectrum + colour.step(by_channel)
        present = contrasts.mean(axis=1) > 0
        contrasts = contrasts * present[:, None]
        peak = np.where(present, flux.slope * contrasts.mean(axis=1) * step_px, np.inf)[:, None]
        move = (radial.step(outwards / peak) + 1j * tangential.step(sideways / peak))[:, 0] * offsets / abs(offsets)
        roamed = offsets + _at_most(move, step_px) - start.offsets
        offsets = start.offsets + _at_most(roamed, _ROAMING_FWHM * sky.fwhm_px)

        held = abs(roamed) > _ROAMING_FWHM * sky.fwhm_px
        left = np.hstack([excess[:, :1], 2 * np.hstack([outwards, sideways]) * ~held[:, None]])
        left = np.hstack([left * np.sqrt(summed_a)[:, None], by_channel * np.sqrt(a.T) / 4])
        if (abs(left) < _TOLERANCE_SIGMA * scatter[:, None])[present].all():
            break
    return Sources(offsets, contrasts)


def _at_most(moves: NDArray, length: float) -> NDArray:
    return moves * (length / np.maximum(abs(moves), length))
