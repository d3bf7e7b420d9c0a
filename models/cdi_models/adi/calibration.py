"""From maps without planets: the scatter of the score at each separation, and how many false peaks to expect."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

_CLIP_SIGMA = 3.0
VARIANCE_OF_INLIERS = 0.9733  # of a unit normal
_TAIL_START = 2.5


class Rings:
    """Smooth functions of the separation. Inner rings hold few speckles, so each borrows from its neighbours."""

    def __init__(self, radius_px: NDArray, fwhm_px: float) -> None:
        self.index = radius_px.round().astype(int)
        self.radii_px = np.arange(self.index.max() + 1.0)
        self.radius_px, self.fwhm_px = radius_px, fwhm_px

    def smoother(self, counts: NDArray) -> NDArray:
        """The matrix that takes each ring's sum over `counts` pixels to a smooth mean at each radius."""
        stretched = np.log(self.radii_px + 2 * self.fwhm_px)
        closeness = np.exp(-0.5 * ((stretched - stretched[:, None]) / 0.12) ** 2) / (self.radii_px + self.fwhm_px) ** 2
        return closeness / np.maximum(closeness @ counts, 1e-300)[:, None]

    def mean(self, values: NDArray, usable: NDArray) -> NDArray:
        """The smooth mean at each radius of one or more maps."""
        index, size = np.broadcast_to(self.index, values.shape)[usable], len(self.radii_px)
        return self.smoother(np.bincount(index, minlength=size)) @ np.bincount(index, values[usable], size)

    def spread(self, profile: NDArray) -> NDArray:
        return np.interp(self.radius_px, self.radii_px, profile)

    def inliers(self, maps: NDArray) -> NDArray:
        """The pixels that are measured and hold no outlier, such as a planet."""
        sigma = self.spread(np.sqrt(np.pi / 2) * self.mean(abs(maps), np.isfinite(maps)))
        sigma = self.spread(np.sqrt(self.mean(maps**2, abs(maps) <= _CLIP_SIGMA * sigma) / VARIANCE_OF_INLIERS))
        return abs(maps) <= _CLIP_SIGMA * sigma

    def scatter(self, maps: NDArray) -> NDArray:
        """A map of the standard deviation of `maps` about zero."""
        sigma = np.sqrt(self.spread(self.mean(maps**2, self.inliers(maps))) / VARIANCE_OF_INLIERS)
        return np.where(sigma > 0, sigma, np.nan)


def peaks(score: NDArray, fwhm_px: float, least: float) -> tuple[NDArray, NDArray]:
    """Rows and columns, highest first, of the points of at least `least` that are the highest within about a FWHM."""
    finite = np.nan_to_num(score, nan=-np.inf)
    rows, columns = np.nonzero(
        (finite >= least) & (finite == ndimage.maximum_filter(finite, 2 * int(0.8 * fwhm_px) + 1))
    )
    order = np.argsort(-score[rows, columns])
    return rows[order], columns[order]


@dataclass(frozen=True)
class FalseAlarms:
    """The peaks of a smooth Gaussian field above u number u exp(-u^2 / 2 width^2), up to a factor."""

    peaks_per_map: float  # above _TAIL_START
    width: float

    @classmethod
    def measure(cls, null_maps: list[NDArray], fwhm_px: float) -> Self:
        """Fit the tail of the peaks, of both signs. It is never taken to be lighter than a unit normal's."""
        signed = [sign * null for null in null_maps for sign in (1, -1)]
        heights = np.concatenate([null[peaks(null, fwhm_px, _TAIL_START)] for null in signed])
        excess = np.append((heights**2 - _TAIL_START**2) / 2, 1.0).mean()
        variance = excess / (1 + excess / (_TAIL_START**2 + 2 * excess))  # the factor u stretches the tail a little
        return cls(max(len(heights), 1) / len(signed), float(np.sqrt(max(variance, 1))))

    def expected(self, snr: ArrayLike) -> NDArray:
        """How many peaks at least this high a map without planets holds, on average."""
        height = np.maximum(snr, _TAIL_START)
        return self.peaks_per_map * height / _TAIL_START * np.exp((_TAIL_START**2 - height**2) / (2 * self.width**2))
