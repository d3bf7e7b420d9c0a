"""One look at the sum: its point sources, how significant each is, and how deep it goes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from cdi_rtc import psf_fit
from cdi_rtc.sources import SourceFinder
from cdi_rtc.tracks import likeness, significance
from cdi_rtc.tracks.grid import Grid
from cdi_rtc.tracks.results import CURVE
from cdi_rtc.tracks.summation import means

KEPT = 0.7
"""The share of the threshold that a track must keep."""

_FIRST_MODEL_SCALE = 1.0
_TAILS = 2.5  # model errors reach this much further than normal ones of the same spread
_USUAL_SPREAD = 1.2  # of the score around a place, by chance
_MOST_SAMPLES = 500
_LEAST_SAMPLES = 12


class Source(NamedTuple):
    place: complex  # on the grid
    x_err_px: float
    y_err_px: float
    contrast: float
    contrast_err: float
    margin: float  # 1 at the threshold
    planet_like: bool


class Search:
    def __init__(self, grid: Grid, false_tracks: float) -> None:
        self._grid, self._false_tracks = grid, false_tracks
        self._fwhm_px = grid.instrument.fwhm_px
        self._finder = SourceFinder(grid.instrument, (slice(0, None), slice(0, None)))
        self._moat = likeness.Moat(self._fwhm_px)
        block = self._block_px = self._finder.filter.block_px
        y, x = np.indices(grid.swept[::block, ::block].shape) * block + (block - 1) / 2
        self._radius_lod = np.abs(x + 1j * y - grid.star) / grid.instrument.sampling_px
        self.clear()

    def clear(self) -> None:
        self.model_scale = _FIRST_MODEL_SCALE
        self._depth: tuple[NDArray, NDArray, NDArray] | None = None

    def sources(self, sums: NDArray, cycles: int) -> list[Source]:
        """The sources that reach `KEPT` of the threshold, the most significant first."""
        light, noise, model = means(sums)
        variance = noise + np.float32(self.model_scale**2) * model
        table = self._finder.find(light, variance)
        scores, errors = self._finder.filter.maps()
        noise, model, clear = self._shares(noise, model, variance)
        usable = self._grid.swept[:: self._block_px, :: self._block_px] & (errors < np.inf) & (noise > 0)
        samples = self._samples(usable & clear, usable)
        if len(samples) < _LEAST_SAMPLES:
            self._depth = None
            return []
        self.model_scale = significance.model_scale(*(each.flat[samples] for each in (scores, noise, model)))
        threshold = significance.threshold(self._false_tracks, self._grid.swept.sum() / self._fwhm_px**2, cycles)
        spread = np.sqrt(noise + self.model_scale**2 * model)
        needed = threshold * np.sqrt(noise + (_TAILS * self.model_scale) ** 2 * model)
        self._depth = self._radius_lod[usable], errors[usable] * spread[usable], errors[usable] * needed[usable]
        found = (self._judge(table, index, sums, spread, needed) for index in range(len(table)))
        return sorted((source for source in found if source), key=lambda source: -source.margin)

    def contrast_curve(self) -> NDArray:
        """Medians over annuli 1 lambda/D wide."""
        if self._depth is None:
            return np.zeros(0, CURVE)
        annulus = np.rint(self._depth[0]).astype(int)
        counts = np.bincount(annulus)
        middles = (np.cumsum(counts) - (counts + 1) // 2)[counts > 0]
        curve = np.zeros(len(middles), CURVE)
        for name, values in zip(("separation_lod", "sigma", "limit"), self._depth, strict=True):
            curve[name] = values[np.lexsort((values, annulus))][middles]
        return curve

    def _shares(self, noise: NDArray, model: NDArray, variance: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """For each block: the score's variance from noise, that from the model at a scale of 1, and whether it is
        clear of the sources that were subtracted."""
        blocks = (slice(None, None, self._block_px),) * 2
        weight = np.nan_to_num(1 / variance[blocks])
        parts = np.nan_to_num([weight, weight * (noise[blocks] * weight), weight * (model[blocks] * weight)])
        sigma = self._fwhm_px / self._block_px / 3.33  # of the squared PSF
        total, noise, model = gaussian_filter(parts, (0, sigma, sigma), truncate=3)
        total[total == 0] = np.inf
        return noise / total, model / total, self._finder.weight[blocks] > 0.8 * weight

    def _samples(self, preferred: NDArray, usable: NDArray) -> NDArray:
        """Flat indices of blocks about a resolution element apart."""
        blocks = np.flatnonzero(preferred if 4 * preferred.sum() > usable.sum() else usable)
        count = min(int(len(blocks) * (self._block_px / self._fwhm_px) ** 2), _MOST_SAMPLES)
        return blocks[np.linspace(0, len(blocks) - 1, count).astype(int)]

    def _judge(self, table: NDArray, index: int, sums: NDArray, spread: NDArray, needed: NDArray) -> Source | None:
        row, points = table[index], table[: self._finder.points]
        x, y = round(row[psf_fit.X_PX]), round(row[psf_fit.Y_PX])
        block = y // self._block_px, x // self._block_px
        score = row[psf_fit.FLUX] / row[psf_fit.FLUX_ERROR]
        if not (
            score >= KEPT * needed[block] > 0 and self._grid.swept[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2].any()
        ):
            return None
        # Rings, and places where the model is worse than elsewhere, stir the score all around.
        around = self._finder.filter.surroundings(row[None])[0, 0]
        stirred = max(around / spread[block] / _USUAL_SPREAD, 1)
        margin, scale = score / needed[block] / stirred, spread[block] * stirred
        if margin < KEPT:
            return None
        place, contrast = complex(row[psf_fit.X_PX], row[psf_fit.Y_PX]), row[psf_fit.FLUX]
        x_err_px, y_err_px, contrast_err = scale * row[[psf_fit.X_ERROR_PX, psf_fit.Y_ERROR_PX, psf_fit.FLUX_ERROR]]
        planet_like = (
            index < len(points)
            and likeness.is_point(row, scale)
            and likeness.lasts(sums, place, self._fwhm_px)
            and self._moat.is_clear(row, scale, points, self._finder)
        )
        return Source(place, x_err_px, y_err_px, contrast, contrast_err, margin, planet_like)
