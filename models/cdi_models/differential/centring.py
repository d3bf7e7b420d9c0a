"""Finding the centre of a PSF, and checking where the star is said to be."""

import numpy as np
from numpy.typing import NDArray

from cdi_models.differential.geometry import interpolation_matrix, offsets_from
from cdi_models.differential.sequence import Sequence
from cdi_rtc.errors import InputError

MAX_PSF_REACH_PX = 128
_TRUSTED_PX = 0.1  # ways of centring a real PSF differ by this much, so a smaller offset is the user's choice
_STAR_SEARCH_FWHM = 2
_STAR_DOUBT_FWHM = 0.15
_SYMMETRIC = 0.9  # correlation with its own half-turn above which a halo shows where the star is


def _core(psf: NDArray) -> complex:
    """The centroid under a Gaussian window as wide as the core, from the brightest 2 x 2 pixels."""
    blocks = np.minimum(np.minimum(psf[1:, 1:], psf[:-1, :-1]), np.minimum(psf[1:, :-1], psf[:-1, 1:]))
    row, column = np.unravel_index(blocks.argmax(), blocks.shape)  # the minimum, so that no hot pixel wins
    if blocks[row, column] <= 0:
        raise InputError("the PSF has no positive core")
    centre = complex(column + 0.5, row + 0.5)
    area_px = (psf >= psf[row : row + 2, column : column + 2].max() / 2).sum()
    for _ in range(30):
        offsets = offsets_from(centre, psf.shape)
        weights = psf.clip(0) * np.exp(-(np.abs(offsets) ** 2) / max(area_px / 2, 2))
        centre += (weights * offsets).sum() / weights.sum()
    return centre


def centred_psf(psfs: NDArray) -> NDArray:
    """(channels, y, x) with each core on the middle pixel of an odd-sized square. The flux scale is kept."""
    height, width = psfs.shape[1:]
    if min(height, width) < 3:
        raise InputError(f"the PSF is only {width} x {height} pixels")
    reach_px = min(max(height, width) // 2, MAX_PSF_REACH_PX)
    offsets = np.arange(-reach_px, reach_px + 1)
    centred = []
    for psf in psfs:
        core = _core(psf)
        nearest = complex(round(core.real), round(core.imag))
        core = nearest if abs(core - nearest) < _TRUSTED_PX else core
        along_y, along_x = (
            interpolation_matrix(core.imag + offsets, height),
            interpolation_matrix(core.real + offsets, width),
        )
        centred.append(along_y @ psf @ along_x.T)
    return np.array(centred)


def misplaced_star(sequence: Sequence) -> tuple[float, float] | None:
    """Where the star's halo is centred, as (x, y) to half a pixel, if that is clearly not the stated place."""
    search_px, reach_px = (round(fwhms * sequence.fwhm_px) for fwhms in (_STAR_SEARCH_FWHM, 2 * _STAR_SEARCH_FWHM))
    column, row = round(sequence.star_x_px), round(sequence.star_y_px)
    margin = search_px + reach_px
    near = sequence.cube[0, :, max(row - margin, 0) : row + margin + 1, max(column - margin, 0) : column + margin + 1]
    if near.shape[1:] != (2 * margin + 1,) * 2:
        return None
    halo = np.nan_to_num(near, posinf=0, neginf=0).mean(axis=0, dtype=float)
    side = 2 * reach_px + 1
    turned = halo[search_px:-search_px, search_px:-search_px][::-1, ::-1]
    turned = turned - turned.mean()
    windows = np.lib.stride_tricks.sliding_window_view(halo, (side, side))
    spread = windows.std(axis=(2, 3)) * turned.std() * side**2
    likeness = np.einsum("yxij,ij->yx", windows, turned) / np.where(spread > 0, spread, np.inf)
    lag_y, lag_x = np.unravel_index(likeness.argmax(), likeness.shape)
    centre = complex(column + (lag_x - search_px) / 2, row + (lag_y - search_px) / 2)
    if likeness.max() < _SYMMETRIC or abs(centre - sequence.star) < max(_STAR_DOUBT_FWHM * sequence.fwhm_px, 0.75):
        return None
    return centre.real, centre.imag
