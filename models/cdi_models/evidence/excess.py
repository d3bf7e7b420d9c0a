"""A check of the noise model against the rest of the image.

A Matern covariance only approximates speckles. Near the star it expects too little noise on the scale of the PSF,
which makes error bars too small and speckles look like planets. So the filters that measure the candidate's
contrast and position are also applied at other places at its separation, where they should scatter by one sigma.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from cdi_models.evidence.lengths import best_node, lattice
from cdi_models.evidence.stamp import FEWEST_PIXELS, Stamp

_FEWEST_PLACES = 4
_OUTLIER = 6.0  # times the median chi-square: another source, which 3 degrees of freedom reach once in 400


def _fitted_length_px(stamp: Stamp) -> float:
    """The most likely length once anything like a source, anywhere in the prior, has been fitted away."""
    shifts = stamp.priors.shift_px * np.array([-0.7, 0, 0.7])
    sources = np.linalg.qr(stamp.in_noise_units(stamp.models(stamp.x_px + shifts, stamp.y_px + shifts)).T)[0].T
    rows, ln_lengths = np.vstack([sources, stamp.in_noise_units(stamp.data)]), lattice(*stamp.priors.length_px)

    @cache
    def ln_likelihood(node: int) -> float:
        white, ln_peak = stamp.whitened(rows, np.exp(ln_lengths[node]))
        return ln_peak - lapack.dgeqrf(white.T)[0][len(sources), -1] ** 2 / 2  # R's last entry is the residual's norm

    return float(np.exp(ln_lengths[best_node(ln_likelihood, len(ln_lengths))]))


def noise_excess(stamp: Stamp, elsewhere: NDArray) -> float:
    """The scatter of those filters over `elsewhere` (places, y, x), in the model's sigmas. Never under 1."""
    seen = np.isfinite(elsewhere)
    inside = seen[:, len(stamp.data) // 2, len(stamp.data) // 2]
    common = stamp.used & (seen[inside].sum(axis=0) >= 0.75 * inside.sum())
    whole = inside & seen[:, common].all(axis=1)
    if whole.sum() < _FEWEST_PLACES or common.sum() < FEWEST_PIXELS:
        return 1.0
    part = replace(stamp, data=np.where(common, stamp.data, np.nan))
    models = stamp.models(stamp.x_px + np.array([-0.1, 0, 0.1]), stamp.y_px + np.array([-0.1, 0, 0.1]))
    filters = np.array([models[1, 1], models[1, 2] - models[1, 0], models[2, 1] - models[0, 1]])
    white = part.whitened(part.in_noise_units(np.concatenate([filters, elsewhere[whole]])), _fitted_length_px(stamp))[0]
    chi_squares = ((white[3:] @ np.linalg.qr(white[:3].T)[0]) ** 2).mean(axis=1)
    return max(float(np.sqrt(chi_squares[chi_squares <= _OUTLIER * np.median(chi_squares)].mean())), 1.0)
