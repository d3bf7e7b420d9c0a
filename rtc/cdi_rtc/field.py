"""The pair-wise field estimate.

At each pixel `I_j - |d_j|^2 = A + 2 Re(conj(E) d_j)` is linear in (A, Re E, Im E) for any size of probe, where d_j is
state j's change of the field and d_0 = 0. Weighted least squares gives E, and the incoherent light is `A - |E|^2`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cdi_rtc.jit import inlined, kernel
from cdi_rtc.noise import Noise

(
    FIELD_REAL,
    FIELD_IMAGINARY,
    FIELD_VARIANCE,
    INCOHERENT,
    NOISE_VARIANCE,
    MODEL_VARIANCE,
    MISFIT,  # chi-squared of the spare equations, per degree of freedom
    MODULATION,  # chi-squared that the field explains
) = range(8)
PLANES = 8

WELL_MODULATED = 0.2
"""The least ratio of the probe matrix's singular values at which both parts of the field count as measured well."""
BLIND = 0.05
"""The ratio below which no field is reported, and no candidate is judged."""

# A probe's error does not vanish where its field does: this share of its mean power is wrong everywhere.
_ERROR_FLOOR = 0.1
_RELATIVE_NOISE = np.float32(1e-10)  # a variance that keeps noise-free frames' weights finite
_LEAST_DETERMINANT = np.float32(1e-4)  # of the squared trace; single precision cannot solve below it
_TOLERATED_MISFIT = np.float32(4)
_CHUNK = 256
_ZERO, _ONE, _TWO, _NAN = (np.float32(value) for value in (0, 1, 2, np.nan))


def probe_eigenvalues(fields: NDArray) -> tuple[NDArray, NDArray]:
    """Least and greatest eigenvalue, at each pixel, of M'M, where M's rows are the pairs' odd fields (Re, Im)."""
    odd = (fields[0::2] - fields[1::2]).astype(np.complex128) / 2
    power, alignment = (np.abs(odd) ** 2).sum(0), np.abs((odd**2).sum(0))
    return np.maximum(power - alignment, 0) / 2, (power + alignment) / 2


def conditioning(fields: NDArray) -> NDArray:
    """The ratio of the probe matrix's singular values: 0 where the probes are blind, 1 at best."""
    least, greatest = probe_eigenvalues(fields)
    return np.sqrt(least / np.maximum(greatest, np.finfo(float).tiny))


def probe_planes(fields: NDArray) -> NDArray:
    """The `fields` of the probed states as the solver reads them: float32 (states, 2, y, x), with d_0 = 0."""
    planes = np.zeros((len(fields) + 1, 2, *fields.shape[1:]), np.float32)
    planes[1:, 0], planes[1:, 1] = fields.real, fields.imag
    return planes


def error_floors(fields: NDArray, region: NDArray) -> NDArray:
    """For each state, the power that is added to |d_j|^2 when its model error is worked out."""
    return np.append(0, _ERROR_FLOOR * (np.abs(fields[:, region]) ** 2).mean(1)).astype(np.float32)


def _variance(level: Any, power: Any, photon: Any, read: Any, tolerance: Any) -> Any:
    return read + level * (photon + tolerance * power + _RELATIVE_NOISE * level)


_variance_at = inlined(_variance)


def state_variances(intensity: NDArray, fields: NDArray, noise: Noise, probe_error: float, floors: NDArray) -> NDArray:
    """The variances by which `solve_field` weights each state and pixel."""
    photon, read, floor = np.array([*noise, floors], np.float32)[..., None, None]
    power = np.concatenate([np.zeros_like(intensity[:1]), fields.real**2 + fields.imag**2]) + floor
    return _variance(intensity.clip(0), power, photon, read, 2 * probe_error**2)


@inlined
def _known(value: np.float32) -> np.float32:
    return value if value == value else _ZERO


@kernel
def _solve(intensity: NDArray, probes: NDArray, variances: NDArray, tolerance: float, out: NDArray) -> None:
    """Pixels are taken a chunk at a time, in loops simple enough to vectorise, on work arrays that stay in cache."""
    states, pixels = intensity.shape
    weights = np.empty((states, _CHUNK), np.float32)
    work = np.empty((20, _CHUNK), np.float32)
    total, used, mean_re, mean_im, mean_y = work[0], work[1], work[2], work[3], work[4]
    c_rr, c_ri, c_ii, e_re, e_im = work[5], work[6], work[7], work[8], work[9]
    slope_re, slope_im, share, explained = work[10], work[11], work[12], work[13]
    misfit, noise, model, bias = work[14], work[15], work[16], work[17]
    for start in range(0, pixels, _CHUNK):
        stop = min(start + _CHUNK, pixels)
        size = stop - start
        work[:] = 0
        for state in range(states):
            light, re, im = intensity[state, start:stop], probes[state, 0, start:stop], probes[state, 1, start:stop]
            photon, read, floor = variances[0, state], variances[1, state], variances[2, state]
            weight = weights[state]
            for i in range(size):
                level, power = max(_known(light[i]), _ZERO), re[i] * re[i] + im[i] * im[i]
                variance = _variance_at(level, power + floor, photon, read, tolerance)
                w = _ONE / variance if light[i] == light[i] else _ZERO
                weight[i] = w
                total[i] += w
                used[i] += _ONE if w > 0 else _ZERO
                mean_re[i] += w * re[i]
                mean_im[i] += w * im[i]
                mean_y[i] += w * (_known(light[i]) - power)
        for i in range(size):
            share[i] = _ONE / total[i]
            mean_re[i] *= share[i]
            mean_im[i] *= share[i]
            mean_y[i] *= share[i]
        for state in range(states):
            light, re, im = intensity[state, start:stop], probes[state, 0, start:stop], probes[state, 1, start:stop]
            weight = weights[state]
            for i in range(size):
                p, q = _TWO * (re[i] - mean_re[i]), _TWO * (im[i] - mean_im[i])
                y = _known(light[i]) - re[i] * re[i] - im[i] * im[i] - mean_y[i]
                c_rr[i] += weight[i] * p * p
                c_ri[i] += weight[i] * p * q
                c_ii[i] += weight[i] * q * q
                e_re[i] += weight[i] * p * y
                e_im[i] += weight[i] * q * y
        for i in range(size):  # the normal equations become Cov(E) and E
            per_trace = _ONE / (c_rr[i] + c_ii[i])
            rr, ri, ii = c_rr[i] * per_trace, c_ri[i] * per_trace, c_ii[i] * per_trace
            determinant = rr * ii - ri * ri
            inverse = per_trace / determinant if (determinant > _LEAST_DETERMINANT) & (used[i] > 3) else _NAN
            c_rr[i], c_ri[i], c_ii[i] = ii * inverse, -ri * inverse, rr * inverse
            real, imaginary = c_rr[i] * e_re[i] + c_ri[i] * e_im[i], c_ri[i] * e_re[i] + c_ii[i] * e_im[i]
            explained[i] = real * e_re[i] + imaginary * e_im[i]
            e_re[i], e_im[i] = real, imaginary
            p, q = _TWO * (real + mean_re[i]), _TWO * (imaginary + mean_im[i])
            slope_re[i], slope_im[i] = c_rr[i] * p + c_ri[i] * q, c_ri[i] * p + c_ii[i] * q
        for state in range(states):
            light, re, im = intensity[state, start:stop], probes[state, 0, start:stop], probes[state, 1, start:stop]
            photon, read, floor = variances[0, state], variances[1, state], variances[2, state]
            weight = weights[state]
            for i in range(size):
                level, power = max(_known(light[i]), _ZERO), re[i] * re[i] + im[i] * im[i]
                p, q = _TWO * (re[i] - mean_re[i]), _TWO * (im[i] - mean_im[i])
                residual = _known(light[i]) - power - mean_y[i] - p * e_re[i] - q * e_im[i]
                pull = weight[i] * (share[i] - p * slope_re[i] - q * slope_im[i])  # d incoherent / d I_j
                leverage = weight[i] * (share[i] + p * p * c_rr[i] + _TWO * p * q * c_ri[i] + q * q * c_ii[i])
                misfit[i] += weight[i] * residual * residual
                noise[i] += pull * pull * _variance_at(level, _ZERO, photon, read, _ZERO)
                model[i] += pull * pull * level * tolerance * (power + floor)
                bias[i] += pull * (_ONE - leverage) * (photon if level > 0 else _ZERO)  # low counts weigh more
        real_out, imaginary_out = out[FIELD_REAL, start:stop], out[FIELD_IMAGINARY, start:stop]
        variance_out, incoherent_out = out[FIELD_VARIANCE, start:stop], out[INCOHERENT, start:stop]
        for i in range(size):
            trace = c_rr[i] + c_ii[i]
            coherent = e_re[i] * (e_re[i] + _TWO * mean_re[i]) + e_im[i] * (e_im[i] + _TWO * mean_im[i])
            noisy = noise[i] / (noise[i] + model[i])  # model errors are not scatter, and bring no such bias
            real_out[i], imaginary_out[i], variance_out[i] = e_re[i], e_im[i], trace
            incoherent_out[i] = mean_y[i] - coherent + noisy * trace + bias[i]
        noise_out, model_out = out[NOISE_VARIANCE, start:stop], out[MODEL_VARIANCE, start:stop]
        misfit_out, modulation_out = out[MISFIT, start:stop], out[MODULATION, start:stop]
        for i in range(size):
            square = _TWO * (c_rr[i] * c_rr[i] + _TWO * c_ri[i] * c_ri[i] + c_ii[i] * c_ii[i])  # Var |E - mean E|^2
            noisy = noise[i] / (noise[i] + model[i])
            spare = misfit[i] / (used[i] - np.float32(3))
            outlier = max(spare / _TOLERATED_MISFIT - _ONE, _ZERO) * (noise[i] + model[i])  # a cosmic ray, say
            noise_out[i], model_out[i] = noise[i] + noisy * square, model[i] + (_ONE - noisy) * square + outlier
            misfit_out[i], modulation_out[i] = spare, explained[i]


def solve_field(
    intensity: NDArray, probes: NDArray, noise: Noise, probe_error: float, floors: NDArray, out: NDArray | None = None
) -> NDArray:
    """The `PLANES` of the estimate, NaN where it has no solution.

    `intensity` is float32 (states, y, x), NaN where missing; `probes` comes from `probe_planes` and `floors` from
    `error_floors`. Each state is weighted by its noise and by a relative error `probe_error` in its probe's field.
    """
    states = len(intensity)
    out = np.empty((PLANES, *intensity.shape[1:]), np.float32) if out is None else out
    variances = np.array([noise.photon, noise.read, floors], np.float32)
    tolerance = np.float32(2 * probe_error**2)
    _solve(intensity.reshape(states, -1), probes.reshape(states, 2, -1), variances, tolerance, out.reshape(PLANES, -1))
    return out
