"""Whether a source in the sum looks like a planet: a point, on its own, that lasts.

Each test allows a share of the source's flux, and what photon and read noise could give. It allows nothing for the
scatter of the sum, which a disk would itself inflate.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cdi_rtc import psf_fit
from cdi_rtc.tracks.grid import Grid
from cdi_rtc.tracks.summation import aperture_flux

_LEAST_COVERAGE = 0.7
_WING_SHARE = 0.5  # of a brighter source's rings, that it must outshine
_DISTORTION = 0.2, 3.0  # allowed as a share of the flux, and in sigmas
_ARMS = 0.1, 3.5  # likewise
_MOAT_FWHM = 0.9, 1.9  # around the PSF's first dark ring
_FIELD_FWHM = 2.5, 4.0  # where the moat's own level is measured
_RIVAL = 3.0  # a neighbour in the moat within this factor of the flux makes a chain
_LEAST_HALF = 0.15  # of the light, in the even and in the odd cycles
_SHAPE_SHOWS = 10.0  # the score from which a disk's tip cannot pass for a point
_TWIN = 0.4  # of the flux


class Scene(NamedTuple):
    """What a look at the sum leaves for these tests."""

    sums: NDArray
    points: NDArray  # the rows of `psf_fit`'s table that were subtracted
    residual: NDArray
    weight: NDArray


def _annulus(inner_px: float, outer_px: float) -> NDArray:
    steps = np.arange(-int(outer_px), int(outer_px) + 1)
    offsets = (steps + 1j * steps[:, None]).ravel()
    return offsets[(abs(offsets) >= inner_px) & (abs(offsets) <= outer_px)]


def _sample(scene: Scene, places: NDArray) -> tuple[NDArray, float, float]:
    """The weighted departures of these pixels from their mean, that mean, and their whole weight."""
    rows, columns = np.rint(places.imag).astype(int), np.rint(places.real).astype(int)
    height, width = scene.weight.shape
    pixels = rows.clip(0, height - 1), columns.clip(0, width - 1)
    weight = np.where((pixels[0] == rows) & (pixels[1] == columns), scene.weight[pixels], 0).astype(float)
    light, total = scene.residual[pixels], max(weight.sum(), 1e-30)
    mean = weight @ light / total
    return weight * (light - mean), mean, total


class Likeness:
    def __init__(self, grid: Grid) -> None:
        self._star, self._fwhm_px = grid.star, grid.instrument.fwhm_px
        self._moat, self._field = (_annulus(*np.multiply(radii, self._fwhm_px)) for radii in (_MOAT_FWHM, _FIELD_FWHM))
        self._harmonics = (self._moat / abs(self._moat)) ** np.array([[1], [2]])

    def is_planet(self, scene: Scene, index: int, noise_share: float) -> bool:
        """Of the point in row `index`. `noise_share` is how much of the error that the weights imply is noise."""
        row = scene.points[index]
        place, flux = complex(row[psf_fit.X_PX], row[psf_fit.Y_PX]), row[psf_fit.FLUX]
        score = flux / row[psf_fit.FLUX_ERROR]
        return bool(
            row[psf_fit.COVERAGE] >= _LEAST_COVERAGE
            and flux > _WING_SHARE * row[psf_fit.WINGS]
            and np.hypot(row[psf_fit.WIDENING], row[psf_fit.STRETCH])
            < np.hypot(*np.multiply(_DISTORTION, (score, noise_share)))
            and self._lasts(scene, place)
            and (score > _SHAPE_SHOWS * noise_share or not self._has_twin(scene, place))
            and not self._has_rival(scene, place, flux)
            and not self._has_arms(scene, place, flux, noise_share)
        )

    def _lasts(self, scene: Scene, place: complex) -> bool:
        """A flash in one cycle is only in the even ones or in the odd ones."""
        even, odd = (aperture_flux(scene.sums[half : half + 1], place, self._fwhm_px, 0)[0] for half in (0, 1))
        return min(even, odd) > _LEAST_HALF * (even + odd) > 0

    def _has_twin(self, scene: Scene, place: complex) -> bool:
        """A faint inclined ring shows only its two tips, which face each other across the star."""
        own, _ = aperture_flux(scene.sums, place, self._fwhm_px, 0)
        opposite, error = aperture_flux(scene.sums, 2 * self._star - place, self._fwhm_px, 0)
        return opposite > max(_TWIN * own, 2 * error)

    def _has_rival(self, scene: Scene, place: complex, flux: float) -> bool:
        x_px, y_px, fluxes = scene.points[:, [psf_fit.X_PX, psf_fit.Y_PX, psf_fit.FLUX]].T
        near = abs(x_px + 1j * y_px - place) < _MOAT_FWHM[1] * self._fwhm_px
        return np.count_nonzero(near & (fluxes < _RIVAL * flux) & (flux < _RIVAL * fluxes)) > 1

    def _has_arms(self, scene: Scene, place: complex, flux: float, noise_share: float) -> bool:
        """A knot of a disk has arms that cross the dark ring around it, and lift that above the field further out."""
        departures, level, weight = _sample(scene, place + self._moat)
        _, field_level, field_weight = _sample(scene, place + self._field)
        lift = max(level - field_level, 0) / np.sqrt(1 / weight + 1 / field_weight)
        score = np.hypot(lift, np.linalg.norm(self._harmonics @ departures) * np.sqrt(2 / weight))
        return bool(score > np.hypot(*np.multiply(_ARMS, (flux * np.sqrt(weight / 2), noise_share))))
