"""Digs a dark hole with two mirrors: electric field conjugation (Give'on et al. 2007) on the model, relinearised."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from cdi_rtc.errors import InputError
from cdi_sim.description import DarkHole, Description
from cdi_sim.masks import make_mask
from cdi_sim.mirror import Surface, influence
from cdi_sim.optics import Optics, intensity

_MAX_STEPS = 40
_RIM_LOD = 0.3  # dug beyond each edge, so that the edge itself is dark
_STEP_LOD = 0.6  # the field has no finer structure than 1 lambda/D
_DAMPING_TRIALS = (0.1, 0.4, 1.0, 4.0, 20.0)


def _sample_points(hole: DarkHole) -> NDArray:
    """Complex places on circles that fill the hole."""
    inner, outer = hole.inner_lod - _RIM_LOD, hole.outer_lod + _RIM_LOD
    radii = np.linspace(inner, outer, int((outer - inner) / _STEP_LOD) + 2)
    turns = (np.linspace(0, 1, int(2 * np.pi * radius / (1.3 * _STEP_LOD)), endpoint=False) for radius in radii)
    return np.concatenate([radius * np.exp(2j * np.pi * turn) for radius, turn in zip(radii, turns, strict=True)])


class _Hole:
    """The field at the hole's points, and its derivative, for commands (2, actuator y, actuator x)."""

    def __init__(self, description: Description, hole: DarkHole) -> None:
        self._optics = optics = Optics(description)
        self._surface = Surface(description.mirror, optics.axis)
        self._influence = influence(description.mirror, optics.axis)
        points = _sample_points(hole)
        at_stop = optics.lens(points.imag)[:, :, None] * optics.lens(points.real)[:, None, :] * optics.lyot_stop
        transposed_mask = make_mask(description.coronagraph, optics.aperture, 1.0, transposed=True)
        # How each point's field depends on the field that leaves the second mirror. Fresnel's operator is symmetric.
        self._sensitivity = np.array([optics.from_second_mirror(transposed_mask(each)) for each in at_stop])
        self._sensitivity /= optics.peak()
        self._on_axis = optics.from_second_mirror(optics.lyot_stop) / optics.peak()

    def _leaving(self, commands_nm: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """The field after each mirror, and the second one's delay."""
        delays = self._optics.delay(self._surface(commands_nm))
        first = self._optics.aperture * delays[0]
        return first, self._optics.to_second_mirror(first) * delays[1], delays[1]

    def field(self, commands_nm: NDArray) -> tuple[NDArray, float]:
        """The real and imaginary parts in one vector, and the mean contrast against the star as it now is."""
        second = self._leaving(commands_nm)[1]
        field = np.tensordot(self._sensitivity, second)
        contrast = intensity(field).mean() / intensity((self._on_axis * second).sum())
        return np.concatenate([field.real, field.imag]), float(contrast)

    def jacobian(self, commands_nm: NDArray) -> NDArray:
        first, second, second_delay = self._leaving(commands_nm)
        side = commands_nm.shape[-1]
        jacobian = np.empty((2, len(self._sensitivity), 2, side, side), np.float32)
        for point, sensitivity in enumerate(self._sensitivity):
            by_phase = np.array(
                [self._optics.to_second_mirror(sensitivity * second_delay) * first, sensitivity * second]
            )
            jacobian[:, point] = self._influence.T @ np.array([-by_phase.imag, by_phase.real]) @ self._influence
        return jacobian.reshape(-1, commands_nm.size) * self._optics.radians_per_nm


def dig(description: Description) -> NDArray:
    """Commands for both mirrors, in nm, that reach the dark hole's contrast at the central wavelength."""
    wanted = description.dark_hole
    assert wanted is not None
    hole = _Hole(description, wanted)
    commands = np.zeros((2, description.mirror.actuators, description.mirror.actuators), np.float32)
    field, contrast = hole.field(commands)
    damping = 1.0
    for _ in range(_MAX_STEPS):
        if contrast <= wanted.contrast:
            return commands
        jacobian = hole.jacobian(commands)
        gram = (jacobian @ jacobian.T).astype(np.float64)
        trials = []
        for factor in _DAMPING_TRIALS:
            damped = gram + np.eye(len(gram)) * gram.diagonal().mean() * max(damping * factor, 1e-5)
            step = linalg.cho_solve(linalg.cho_factor(damped), field).astype(np.float32) @ jacobian
            trial = commands - step.reshape(commands.shape)
            trials.append((*hole.field(trial), trial, damping * factor))
        field, contrast, commands, damping = min(trials, key=lambda trial: trial[1])
    raise InputError(f"the dark hole reached {contrast:.1e}, not the {wanted.contrast:.1e} asked of dark_hole.contrast")
