"""What a bench's owner knows of it: the optics without aberrations or errors, at the central wavelength."""

import numpy as np
from numpy.typing import NDArray

from cdi_rtc.errors import InputError
from cdi_rtc.instrument import Camera, Instrument
from cdi_sim.dark_hole import dark_hole_nm
from cdi_sim.description import Description, Frame
from cdi_sim.mirror import Surface, probe_commands
from cdi_sim.optics import Imager, Optics, intensity

_PSF_REACH_LOD = 20


def pixel_axes_lod(frame: Frame, offset_px: tuple[float, float] = (0, 0)) -> tuple[NDArray, NDArray]:
    """x of each column and y of each row, from the star."""
    x_px, y_px = np.add(frame.star, offset_px)
    return (np.arange(frame.width_px) - x_px) / frame.sampling_px, (
        np.arange(frame.height_px) - y_px
    ) / frame.sampling_px


def search_region(description: Description) -> NDArray:
    region = description.region
    x, y = np.meshgrid(*pixel_axes_lod(description.frame))
    radius = np.hypot(x, y)
    extent = radius if region.shape == "annulus" else np.maximum(abs(x), abs(y))
    inside = (radius > region.inner_lod) & (extent <= region.outer_lod)
    inside &= (np.minimum(abs(x), abs(y)) >= region.axis_gap_lod) & ((x > 0) | (not region.half))
    if not inside.any():
        raise InputError("the search region holds no pixel of the frame")
    return inside


def both_signs(pushes: NDArray) -> NDArray:
    """Commands in the order +1, -1, +2, ..."""
    return np.stack([pushes, -pushes], axis=1).reshape(-1, *pushes.shape[1:])


class OpticalModel:
    def __init__(self, description: Description) -> None:
        self.description = description
        self.region = search_region(description)
        self.probes = probe_commands(description)
        self.mirrors_nm = dark_hole_nm(description)
        self.optics = Optics(description, 1.0, self.mirrors_nm)
        self._surface = Surface(description.mirror, self.optics.axis)
        self._imager = Imager(self.optics, *pixel_axes_lod(description.frame), self.optics.peak())

    def band(self, downstream_nm: NDArray | None = None) -> list[Optics]:
        """The optics at the middle of each of the band's equal parts."""
        samples = self.description.band_samples if self.description.bandwidth else 1
        wavelengths = 1 + self.description.bandwidth * ((np.arange(samples) + 0.5) / samples - 0.5)
        return [Optics(self.description, float(each), self.mirrors_nm, downstream_nm) for each in wavelengths]

    def field_changes(self, commands_nm: NDArray) -> NDArray:
        """(commands, y, x): what each of a stack of commands adds to the field on the camera."""
        return self._imager.focus(self.optics.at_lyot_stop(self.optics.delay(self._surface(commands_nm)) - 1))

    def jacobian(self, pixels: NDArray) -> NDArray:
        """(pixels, actuators): the field's change for 1 nm on each actuator, at the true pixels of a boolean image."""
        side = self.description.mirror.actuators
        jacobian = np.empty((np.count_nonzero(pixels), side, side), np.complex64)
        for row in range(side):
            pokes = np.zeros((side, side, side), np.float32)
            pokes[:, row] = np.eye(side)
            changes = self.optics.at_lyot_stop(self._surface(pokes) * (1j * self.optics.radians_per_nm))
            jacobian[:, row] = self._imager.focus(changes)[:, pixels].T
        return jacobian.reshape(-1, side * side)

    def psf(self) -> NDArray:
        """The unocculted star over the band."""
        frame = self.description.frame
        reach_px = min(max(frame.width_px, frame.height_px) // 2 - 1, int(_PSF_REACH_LOD * frame.sampling_px))
        axis_lod = np.arange(-reach_px, reach_px + 1) / frame.sampling_px
        image = np.sum(
            [intensity(Imager(each, axis_lod, axis_lod, 1).focus(each.unocculted())) for each in self.band()], axis=0
        )
        return image / image[reach_px, reach_px]

    def instrument(self, camera: Camera) -> Instrument:
        description = self.description
        return Instrument(
            description.wavelength_nm / 1e9,
            description.frame.sampling_px,
            *description.frame.star,
            probes=self.probes,
            fields=self.field_changes(both_signs(self.probes)),
            psf=self.psf(),
            region=self.region,
            camera=camera,
            name=description.name,
        )
