"""Focal-plane masks, as operators from stacks of pupil fields to the Lyot plane.

A mask acts on the pupil's field as a convolution. Its kernel is measured once from HCIPy's element, after which a pair
of small single-precision FFTs does the work of HCIPy's propagation on many scales.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from cdi_sim.cache import drawn
from cdi_sim.description import Coronagraph
from cdi_sim.pupil import pupil_grid

if TYPE_CHECKING:
    import hcipy

Mask = Callable[[NDArray], NDArray]
_SPOT_SAMPLES_ACROSS = 48


def element(coronagraph: Coronagraph, side_px: int) -> "hcipy.OpticalElement":
    """HCIPy's mask, without a Lyot stop, for wavefronts whose wavelength is relative to the central one."""
    import hcipy

    grid = pupil_grid(side_px)
    if coronagraph.kind == "fqpm":
        return hcipy.FQPMCoronagraph(grid, q=128)
    if coronagraph.kind == "vortex":
        return hcipy.VortexCoronagraph(grid, coronagraph.charge)
    diameter_lod = 2 * coronagraph.spot_radius_lod
    focal_grid = hcipy.make_pupil_grid(_SPOT_SAMPLES_ACROSS, diameter_lod)
    spot = hcipy.evaluate_supersampled(hcipy.make_circular_aperture(diameter_lod), focal_grid, 4)
    through_spot = coronagraph.spot_transmission * np.exp(1j * np.radians(coronagraph.spot_phase_deg))
    return hcipy.LyotCoronagraph(grid, 1 - spot * (1 - through_spot))


@lru_cache(maxsize=64)
def _transfer(coronagraph: Coronagraph, side_px: int, wavelength: float) -> NDArray:
    return drawn("mask", _measure_transfer, coronagraph, side_px, wavelength)


def _measure_transfer(coronagraph: Coronagraph, side_px: int, wavelength: float) -> NDArray:
    """The spectrum of the kernel. A point of light in each corner of the grid shows one quadrant of it."""
    import hcipy

    mask, grid = element(coronagraph, side_px), pupil_grid(side_px)
    kernel = np.zeros((2 * side_px, 2 * side_px), complex)
    for row, column in product((0, side_px - 1), repeat=2):
        point = grid.zeros(dtype=complex)
        point.shaped[row, column] = 1
        response = mask.forward(hcipy.Wavefront(point, wavelength)).electric_field.shaped
        kernel[np.ix_(np.arange(side_px) - row, np.arange(side_px) - column)] = response
    return fft.fft2(kernel).astype(np.complex64)


def _convolve(transfer: NDArray, fields: NDArray) -> NDArray:
    # One axis at a time, which spares the transforms of rows that are all padding.
    side = fields.shape[-1]
    spectrum = fft.fft(fft.fft(fields, 2 * side, axis=-2), 2 * side, axis=-1, overwrite_x=True)
    spectrum *= transfer
    return fft.ifft(fft.ifft(spectrum, axis=-1, overwrite_x=True)[..., :side], axis=-2)[..., :side, :]


def _remove_mode(mode: NDArray, fields: NDArray) -> NDArray:
    return fields - (fields * mode).sum(axis=(-2, -1), keepdims=True) * mode


def make_mask(coronagraph: Coronagraph, aperture: NDArray, wavelength: float, *, transposed: bool = False) -> Mask:
    """The mask at a wavelength relative to the central one. Its transpose carries sensitivities upstream."""
    if coronagraph.kind == "perfect":
        return partial(_remove_mode, aperture / np.linalg.norm(aperture))
    if coronagraph.kind == "lyot":
        transfer = _transfer(coronagraph, len(aperture), wavelength)
    else:  # achromatic; leaving out the Lyot stop lets more benches share a kernel
        transfer = _transfer(Coronagraph(coronagraph.kind, coronagraph.charge), len(aperture), 1.0)
    return partial(_convolve, np.roll(transfer[::-1, ::-1], 1, axis=(0, 1)) if transposed else transfer)
