"""Whether a source in the sum looks like a planet: a point, on its own, that lasts."""

import numpy as np
from numpy.typing import NDArray

from cdi_rtc import psf_fit
from cdi_rtc.sources import SourceFinder
from cdi_rtc.tracks.summation import aperture_flux

_LEAST_COVERAGE = 0.7
_WING_SHARE = 0.5  # of a brighter source's rings, that it must outshine
_DISTORTION = 0.2, 3.0  # allowed as a share of the score, and in sigmas
_ARMS = 0.12, 3.4  # likewise
_MOAT_FWHM = 0.9, 1.9  # around the PSF's first dark ring
_RIVAL = 1 / 3  # a neighbour in the moat with this share of the flux, or its inverse, makes a chain
_LEAST_HALF = 0.3  # of the whole's flux, in the even and in the odd cycles


def is_point(row: NDArray, scale: float) -> bool:
    """`row` is of `psf_fit`'s table, and its errors are to be multiplied by `scale`."""
    score = row[psf_fit.FLUX] / row[psf_fit.FLUX_ERROR]
    return bool(
        np.hypot(row[psf_fit.WIDENING], row[psf_fit.STRETCH]) < np.hypot(*np.multiply(_DISTORTION, (score, scale)))
        and row[psf_fit.COVERAGE] >= _LEAST_COVERAGE
        and row[psf_fit.FLUX] > _WING_SHARE * row[psf_fit.WINGS]
    )


def lasts(sums: NDArray, place: complex, fwhm_px: float) -> bool:
    """A flash in one cycle is only in the even ones or in the odd ones."""
    even, odd = (aperture_flux(sums[half : half + 1], place, fwhm_px, 0)[0] for half in (0, 1))
    return min(even, odd) > _LEAST_HALF * (even + odd) / 2 > 0


class Moat:
    """The dark ring around a point source. A knot or the tip of a disk has arms that cross it."""

    def __init__(self, fwhm_px: float) -> None:
        inner_px, self._outer_px = np.multiply(_MOAT_FWHM, fwhm_px)
        steps = np.arange(-int(self._outer_px), int(self._outer_px) + 1)
        offsets = (steps + 1j * steps[:, None]).ravel()
        offsets = offsets[(abs(offsets) >= inner_px) & (abs(offsets) <= self._outer_px)]
        self._dx, self._dy = offsets.real.astype(int), offsets.imag.astype(int)
        self._harmonics = (offsets / abs(offsets)) ** np.array([[1], [2]])

    def is_clear(self, row: NDArray, scale: float, points: NDArray, finder: SourceFinder) -> bool:
        """`points` are the rows that `finder` has subtracted."""
        flux = row[psf_fit.FLUX]
        near = np.hypot(*(points - row)[:, [psf_fit.X_PX, psf_fit.Y_PX]].T) < self._outer_px
        if np.count_nonzero(near & (abs(np.log(abs(points[:, psf_fit.FLUX]) / flux)) < -np.log(_RIVAL))) > 1:
            return False
        height, width = finder.residual.shape
        pixels = (
            (round(row[psf_fit.Y_PX]) + self._dy).clip(0, height - 1),
            (round(row[psf_fit.X_PX]) + self._dx).clip(0, width - 1),
        )
        weight, light = finder.weight[pixels].astype(float), finder.residual[pixels]
        if not (total := weight.sum()):
            return False
        arms = 2 * np.linalg.norm(self._harmonics @ (weight * (light - weight @ light / total))) / total
        return bool(arms < np.hypot(*np.multiply(_ARMS, (flux, scale * np.sqrt(2 / total)))))
