"""Random phase and amplitude errors in the pupil, and their drift."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from cdi_sim.description import Aberrations

_STEP_TO_ONE_OVER_E = 2.1462  # solves (1 + s) exp(-s) = 1/e


class Screens:
    """Draws a phase screen and an amplitude screen, each of unit rms over the aperture and free of piston and tilt."""

    def __init__(self, aberrations: Aberrations, aperture: NDArray, axis: NDArray) -> None:
        step = axis[1] - axis[0]
        frequency = np.hypot(fft.rfftfreq(len(axis), step), fft.fftfreq(len(axis), step)[:, None])
        indices = np.array([aberrations.phase_index, aberrations.amplitude_index])[:, None, None]
        self._filter = ((1 + (frequency / aberrations.knee_lod) ** indices) ** -0.5).astype(np.float32)
        self._shape = aperture.shape
        self._weight = aperture.ravel() / aperture.sum()
        self._planes = np.array([np.ones(self._shape), *np.meshgrid(axis, axis)], np.float32).reshape(3, -1)
        weighted = self._planes * self._weight
        self._fit = np.linalg.solve(weighted @ self._planes.T, weighted).T

    def draw(self, rng: np.random.Generator) -> NDArray:
        white = rng.standard_normal((2, *self._shape), np.float32)
        screens = fft.irfft2(fft.rfft2(white) * self._filter, self._shape).reshape(2, -1)
        screens -= screens @ self._fit @ self._planes
        screens /= np.sqrt(screens**2 @ self._weight)[:, None]
        return screens.reshape(white.shape)


class Drift:
    """Screens with a fixed part, and a part whose correlation falls to 1/e in `drift_time_s`.

    That part is a Matern 3/2 process: smooth over short times, as thermal drift is, and exact for a step of any length.
    """

    def __init__(self, aberrations: Aberrations, screens: Screens, rng: np.random.Generator) -> None:
        self._aberrations, self._screens, self._rng = aberrations, screens, rng
        self._fixed = screens.draw(rng) * (1 - aberrations.drift**2) ** 0.5
        self._state = self._draw_two()  # the moving part, and its rate of change
        self.advance(0)

    def _draw_two(self) -> NDArray:
        return np.array([self._screens.draw(self._rng) for _ in range(2)])

    def advance(self, seconds: float) -> None:
        if self._aberrations.drift and seconds:
            step = _STEP_TO_ONE_OVER_E * seconds / self._aberrations.drift_time_s
            kept = np.exp(-step) * np.array([[1 + step, step], [-step, 1 - step]])
            variances, axes = np.linalg.eigh(np.eye(2) - kept @ kept.T)
            renewed = np.tensordot(axes * np.sqrt(variances.clip(0)), self._draw_two(), 1)
            self._state = np.tensordot(kept, self._state, 1) + renewed
        self.screens = (self._fixed + self._aberrations.drift * self._state[0]).astype(np.float32)
