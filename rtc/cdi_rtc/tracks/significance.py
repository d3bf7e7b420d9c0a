"""How high a peak of the sum must stand: against noise, against what repeats, and against looking again and again."""

import numpy as np
from numpy.typing import NDArray

_SCALES = 3 ** np.arange(-6, 7, dtype=np.float32)
_FINER = 3 ** (np.arange(-8, 9, dtype=np.float32) / 8)
_FREEDOM = 10  # of Student's t, which shrugs off planets
_T_VARIANCE = 0.845  # makes that fit unbiased for normal scores
_CONFIDENCE = 1.0  # in log-likelihood
_PEAK_DENSITY = 0.35  # 4 ln 2 / (2 pi)^(3/2), doubled since fitting a background roughens the score


def threshold(false_tracks: float, resolution_elements: float, cycles: int) -> float:
    """The score that noise passes at most `false_tracks` times, on average, in a run of any length.

    A normal field has about A z exp(-z^2 / 2) peaks above z (Adler 1981). As a sum grows it renews them z^2 / 2 times
    in each e-fold of the cycle count (Pickands 1969). The allowance is spent as 1 / (1 + ln cycles)^2, whose integral
    over all e-folds is 1.
    """
    allowed = false_tracks / (1 + np.log(cycles)) ** 2
    score = 5.0
    for _ in range(5):
        score = max(2 * np.log(_PEAK_DENSITY * resolution_elements * score**3 / 2 / allowed), 9) ** 0.5
    return float(score)


def model_scale(scores: NDArray, noise: NDArray, model: NDArray) -> tuple[float, float]:
    """The likeliest k, and the largest that fits, for scores whose variances are `noise + k^2 model`.

    Model errors average out as speckles drift or the field turns, and stay if they do not; only the sum can tell.
    """

    def costs(scales: NDArray) -> NDArray:
        variance = _T_VARIANCE * (noise + scales[:, None] ** 2 * model)
        return (np.log(variance) + (_FREEDOM + 1) * np.log(1 + scores**2 / (_FREEDOM * variance))).sum(1) / 2

    coarse = costs(_SCALES)
    around = _SCALES[np.flatnonzero(coarse <= coarse.min() + _CONFIDENCE)[-1]] * _FINER
    fine = costs(around)
    least = min(fine.min(), coarse.min())
    likeliest = around[fine.argmin()] if fine.min() == least else _SCALES[coarse.argmin()]
    return float(likeliest), float(around[np.flatnonzero(fine <= least + _CONFIDENCE)[-1]])
