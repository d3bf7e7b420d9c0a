"""Light's way from the pupil to the camera, at one wavelength, for stacks of fields at once."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from cdi_rtc.errors import InputError
from cdi_sim import pupil
from cdi_sim.description import Description
from cdi_sim.masks import make_mask

_LEAST_THROUGHPUT = 0.01


def phasor(phase: NDArray) -> NDArray:
    """exp(i phase) in single precision, several times faster than the complex exponential."""
    phase = np.asarray(phase, np.float32)
    result = np.empty(phase.shape, np.complex64)
    result.real, result.imag = np.cos(phase), np.sin(phase)
    return result


class Optics:
    """Aperture, mirrors, mask, Lyot stop and lens. `wavelength` is relative to the central one.

    `mirrors_nm` is the dark hole's optical path on both mirrors, and `downstream_nm` an error at the Lyot stop.
    """

    def __init__(
        self,
        description: Description,
        wavelength: float = 1.0,
        mirrors_nm: NDArray | None = None,
        downstream_nm: NDArray | None = None,
    ) -> None:
        telescope, coronagraph = description.telescope, description.coronagraph
        side = pupil.grid_side_px(description)
        self.wavelength = wavelength
        self.radians_per_nm = 2 * np.pi / (description.wavelength_nm * wavelength)
        self.axis = pupil.pupil_axis(side)
        self.aperture = pupil.aperture(telescope, side)
        self.lyot_stop = pupil.stop(
            telescope, side, coronagraph.lyot_outer, coronagraph.lyot_inner, coronagraph.lyot_spider_width
        )
        if coronagraph.kind == "perfect":  # its light ends at the aperture's grey edge, which must not count twice
            self.lyot_stop = np.minimum(self.lyot_stop / np.maximum(self.aperture, 1e-6), 1)
        if (self.aperture * self.lyot_stop).sum() < _LEAST_THROUGHPUT * self.aperture.sum():
            raise InputError("the Lyot stop lets almost none of the telescope's pupil through")
        if downstream_nm is not None:
            self.lyot_stop = self.lyot_stop * self.delay(downstream_nm)
        self.mask = make_mask(coronagraph, self.aperture, wavelength)
        self.mirrors = None if mirrors_nm is None else self.delay(mirrors_nm)
        if description.dark_hole:
            frequency = fft.fftfreq(side, self.axis[1] - self.axis[0])
            squared = frequency**2 + frequency[:, None] ** 2
            self._fresnel = phasor(-np.pi * wavelength * squared / description.dark_hole.fresnel_number)

    def delay(self, path_nm: NDArray) -> NDArray:
        return phasor(path_nm * self.radians_per_nm)

    def to_second_mirror(self, fields: NDArray) -> NDArray:
        return fft.ifft2(fft.fft2(fields) * self._fresnel, overwrite_x=True)

    def from_second_mirror(self, fields: NDArray) -> NDArray:
        return fft.ifft2(fft.fft2(fields) * self._fresnel.conj(), overwrite_x=True)

    def at_lyot_stop(self, fields: NDArray, *, occulted: bool = True) -> NDArray:
        """What leaves the Lyot stop, of fields that fill the grid before the aperture."""
        fields = np.asarray(fields * self.aperture, np.complex64)
        if self.mirrors is not None:
            fields = self.from_second_mirror(self.to_second_mirror(fields * self.mirrors[0]) * self.mirrors[1])
        return (self.mask(fields) if occulted else fields) * self.lyot_stop

    def unocculted(self) -> NDArray:
        """The star's field after the Lyot stop, with the mask taken out."""
        return self.at_lyot_stop(np.ones_like(self.aperture), occulted=False)

    def peak(self) -> float:
        """The unocculted star's amplitude on the axis, as `lens` gives it."""
        return float(abs(self.unocculted().sum())) / self.wavelength

    def lens(self, at_lod: NDArray) -> NDArray:
        """(places, grid): one axis of the matrix Fourier transform, to places in central wavelengths over D."""
        phase = -2 * np.pi * np.outer(at_lod, self.axis) / self.wavelength
        return (np.exp(1j * phase) / np.sqrt(self.wavelength)).astype(np.complex64)


class Imager:
    """Optics in front of a grid of pixels, with fields in units of `peak`."""

    def __init__(self, optics: Optics, x_lod: NDArray, y_lod: NDArray, peak: float) -> None:
        self.optics = optics
        self._along_x = optics.lens(x_lod).T / np.float32(peak)
        self._along_y = optics.lens(y_lod)

    def focus(self, lyot_fields: NDArray) -> NDArray:
        return self._along_y @ (lyot_fields @ self._along_x)

    def fields(self, path_nm: NDArray, amplitude: NDArray | float = 1.0) -> NDArray:
        """The star's fields on the camera, for a stack of optical paths in the pupil."""
        return self.focus(self.optics.at_lyot_stop(self.optics.delay(path_nm) * amplitude))


def intensity(fields: NDArray) -> NDArray:
    return fields.real**2 + fields.imag**2
