"""A quick test of whether a cycle's frames can have come from the probes that they are said to show."""

import numpy as np
from numpy.typing import NDArray

from cdi_rtc import field
from cdi_rtc.estimator import Calibration, FieldEstimator
from cdi_rtc.jit import kernel

_SAMPLES = 300
_MOST_UNEXPLAINED = 0.25  # of the flicker; gains 20% off leave a few per cent, and unrelated frames a half or more
_MOST_NEGATIVE = 0.2  # of the pixels
_GAINS = (0.5, 2.0)
_MOST_DEPARTURE = 0.9


@kernel
def _symptoms(planes: NDArray, samples: NDArray, spare: int) -> tuple[float, float]:
    """The share of the flicker that no field explains, beyond chance, and of pixels with far less light than |E|^2."""
    flat = planes.reshape(len(planes), -1)
    unexplained = flicker = negative = 0.0
    for pixel in samples:
        misfit, incoherent = spare * flat[field.MISFIT, pixel], flat[field.INCOHERENT, pixel]
        total = misfit + flat[field.MODULATION, pixel]
        if total < np.inf:
            scale = 1 / (total + 4 * spare)  # no pixel counts for more than 1
            unexplained, flicker = unexplained + scale * (misfit - spare), flicker + scale * (total - spare - 2)
            coherent = flat[field.FIELD_REAL, pixel] ** 2 + flat[field.FIELD_IMAGINARY, pixel] ** 2
            negative += incoherent < -0.6 * coherent - 3 * np.sqrt(flat[field.NOISE_VARIANCE, pixel])
    chance = 0.5 * np.sqrt(len(samples))
    return (unexplained - chance) / max(flicker, chance), negative / max(len(samples), 1)


class Consistency:
    def __init__(self, estimator: FieldEstimator) -> None:
        inside = np.flatnonzero(estimator.region & (estimator.conditioning > field.WELL_MODULATED))
        self._samples = inside[np.linspace(0, len(inside) - 1, min(len(inside), _SAMPLES)).astype(int)]
        self._estimator, self._spare = estimator, len(estimator.floors) - 3

    def fault(self) -> str | None:
        """What is wrong with the cycle last solved, if anything."""
        unexplained, negative = _symptoms(self._estimator.planes, self._samples, self._spare)
        if unexplained > _MOST_UNEXPLAINED:
            return f"the probe model leaves {min(unexplained, 1):.0%} of the frames' flicker unexplained"
        if negative > _MOST_NEGATIVE:
            return "the frames flicker more than their light allows under the probe model"
        return None


def implausible(calibration: Calibration) -> str | None:
    """Why a calibration is too far from the model to be a refinement of it, if it is."""
    for pair, (gain, departure) in enumerate(zip(calibration.gains, calibration.departure, strict=True), 1):
        if not _GAINS[0] < gain < _GAINS[1]:
            return f"probe {pair} has {gain:.0%} of its modelled strength"
        if departure > _MOST_DEPARTURE:
            return f"probe {pair} makes another field than the modelled one"
    return None
