"""The bench as it really is: aberrated, drifting, and not quite what its instrument file says."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cdi_rtc.instrument import cycle_probes
from cdi_sim import sky
from cdi_sim.aberrations import Drift, Screens
from cdi_sim.camera import expose, make_cameras
from cdi_sim.description import Description
from cdi_sim.mirror import Surface
from cdi_sim.model import OpticalModel, pixel_axes_lod
from cdi_sim.optics import Imager, Optics, intensity


class Bench:
    """The same description, seed included, gives the same frames. Time passes only in `advance`.

    A command is the probe channel's shape in nm, (actuator y, actuator x); the mirror holds it on top of `base_nm`.
    """

    def __init__(self, description: Description) -> None:
        errors = description.errors
        fixed_rng, drift_rng, self._noise_rng = np.random.default_rng(description.seed).spawn(3)
        self.description = description
        self.model = OpticalModel(description)
        listed, self.camera = make_cameras(description, self.model.region, fixed_rng)
        self.instrument = self.model.instrument(listed)
        self.base_nm = np.zeros_like(self.model.probes[0])
        self.time_s = 0.0
        self.screens = Screens(description.aberrations, self.model.optics.aperture, self.model.optics.axis)
        self._drift = Drift(description.aberrations, self.screens, drift_rng)
        self._surface = Surface(description.mirror, self.model.optics.axis, errors)

        downstream_nm = errors.downstream_nm * self.screens.draw(fixed_rng)[0] if errors.downstream_nm else None
        self._band = self._imagers(self.model.band(downstream_nm))
        [self._central] = self._imagers([Optics(description, 1.0, self.model.mirrors_nm, downstream_nm)])
        star_x_px, star_y_px = np.add(description.frame.star, errors.star_offset_px)
        self._as_pointed = replace(self.instrument, star_x_px=star_x_px, star_y_px=star_y_px)
        self._sky: tuple[float, NDArray] | None = None

    def _imagers(self, band: list[Optics]) -> list[Imager]:
        axes_lod = pixel_axes_lod(self.description.frame, self.description.errors.star_offset_px)
        peak = float(np.linalg.norm([optics.peak() for optics in band]))
        return [Imager(optics, *axes_lod, peak) for optics in band]

    def advance(self, seconds: float) -> None:
        """Let the aberrations drift and the field turn."""
        self.time_s += seconds
        self._drift.advance(seconds)

    @property
    def angle_deg(self) -> float:
        return self.time_s * self.description.sky.rotation_deg_per_s

    def planets(self) -> NDArray:
        """Where the planets are in the frame now, as `PLANET` rows."""
        planets = sky.planets_in_frame(self.description.sky, self._as_pointed, self.angle_deg)
        last_column = self.description.frame.width_px - 1
        if self.description.errors.camera_flip:
            planets["x_px"] = last_column - planets["x_px"]
        for turn in range(self.description.errors.camera_turns):
            last_column = self.instrument.shape[1 - turn % 2] - 1
            planets["x_px"], planets["y_px"] = planets["y_px"].copy(), last_column - planets["x_px"]
        return planets

    def sky_light(self) -> NDArray:
        """The incoherent light now."""
        if self._sky is None or self._sky[0] != self.angle_deg:
            image = sky.sky_light(self.description.sky, self._as_pointed, self.angle_deg)
            self._sky = self.angle_deg, self._as_mounted(image)
        return self._sky[1]

    def mirror_path(self, command_nm: NDArray | None = None) -> tuple[NDArray, bool]:
        """The optical path that a command and the base shape give, and whether the mirror ran out of stroke."""
        total_nm = self.base_nm if command_nm is None else self.base_nm + command_nm * self._gain(command_nm)
        stroke_nm = self.description.mirror.stroke_nm
        return self._surface(total_nm.clip(-stroke_nm, stroke_nm)), bool(np.abs(total_nm).max() > stroke_nm)

    def starlight(self, mirror_path_nm: NDArray, screens: NDArray | None = None) -> NDArray:
        """The star alone, free of noise, through the present aberrations or a draw of `screens`."""
        in_pupil = self._in_pupil(mirror_path_nm, screens)
        first, *others = (intensity(imager.fields(*in_pupil)) for imager in self._band)
        return self._as_mounted(sum(others, first))

    def starlight_cycle(self, screens: NDArray | None = None) -> NDArray:
        """(states, y, x): `starlight` in each state of a cycle."""
        commands_nm = map(self.instrument.mirror_shape, cycle_probes(self.instrument.pairs))
        return self.starlight(np.array([self.mirror_path(command_nm)[0] for command_nm in commands_nm]), screens)

    def field(self, command_nm: NDArray | None = None) -> NDArray:
        """The true E now, at the central wavelength."""
        return self._as_mounted(self._central.fields(*self._in_pupil(self.mirror_path(command_nm)[0])))

    def light(self, command_nm: NDArray | None = None) -> NDArray:
        """The normalised image now, free of noise."""
        return self.starlight(self.mirror_path(command_nm)[0]) + self.sky_light()

    def record(self, light: NDArray) -> NDArray:
        """Normalised images as the camera's counts."""
        return expose(light, self.camera, self._noise_rng)

    def expose(self, command_nm: NDArray | None = None) -> NDArray:
        """One frame, in counts."""
        return self.record(self.light(command_nm))

    def cycle(self) -> NDArray:
        """(states, y, x) in counts, all at this instant; then the time of those exposures passes."""
        frames = self.record(self.starlight_cycle() + self.sky_light())
        self.advance(self.instrument.states * self.description.timing.exposure_s)
        return frames

    def _gain(self, command_nm: NDArray) -> float:
        """A pair's gain error holds for every multiple of its probe."""
        for gain, probe in zip(self.description.errors.probe_gains, self.model.probes, strict=False):
            if abs(np.vdot(probe, command_nm)) > 0.9999 * np.linalg.norm(probe) * np.linalg.norm(command_nm):
                return gain
        return 1.0

    def _in_pupil(self, mirror_path_nm: NDArray, screens: NDArray | None = None) -> tuple[NDArray, NDArray]:
        """The whole optical path, and the amplitude."""
        aberrations = self.description.aberrations
        phase, amplitude = self._drift.screens if screens is None else screens
        return mirror_path_nm + aberrations.phase_nm * phase, 1 + aberrations.amplitude * amplitude

    def _as_mounted(self, images: NDArray) -> NDArray:
        errors = self.description.errors
        flipped = images[..., ::-1] if errors.camera_flip else images
        return np.ascontiguousarray(np.rot90(flipped, errors.camera_turns, axes=(-2, -1)))
