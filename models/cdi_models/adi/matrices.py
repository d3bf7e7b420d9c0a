"""Inverses and determinants of many small positive-definite matrices, where LAPACK's overhead would dominate."""

import numpy as np
from numpy.typing import NDArray

from cdi_rtc.jit import kernel

SIDE_MULTIPLE = 8  # whole vector registers


@kernel
def _eliminate(matrices: NDArray, ridges: NDArray, invert: bool, out: NDArray, log_dets: NDArray) -> None:
    """Gauss-Jordan elimination, four pivots at a time. Without `invert`, only as far as the determinant needs."""
    side = matrices.shape[1]
    pivots = np.empty((4, side), np.float32)
    for index in range(len(matrices)):
        work = out[index if invert else 0]
        for i in range(side):
            for j in range(side):
                work[i, j] = matrices[index, i, j]
            work[i, i] += ridges[index]
        log_dets[index] = 0
        for block in range(side // 4):
            k, product = 4 * block, 1.0
            for p in range(4):
                for j in range(side):
                    pivots[p, j] = work[k + p, j]
            for p in range(4):
                pivot = max(pivots[p, k + p], ridges[index])  # it can be less only by rounding
                product *= pivot / ridges[index]
                pivots[p, k + p] = 1
                for j in range(side):
                    pivots[p, j] /= pivot
                for q in range(4):
                    if q != p:
                        factor, pivots[q, k + p] = pivots[q, k + p], 0
                        for j in range(side):
                            pivots[q, j] -= factor * pivots[p, j]
            log_dets[index] += np.log(product)
            for i in range(0 if invert else k + 4, side):
                f0, f1, f2, f3 = work[i, k], work[i, k + 1], work[i, k + 2], work[i, k + 3]
                for j in range(side):
                    work[i, j] -= f0 * pivots[0, j] + f1 * pivots[1, j] + f2 * pivots[2, j] + f3 * pivots[3, j]
                for j in range(k, k + 4):
                    work[i, j] = -(f0 * pivots[0, j] + f1 * pivots[1, j] + f2 * pivots[2, j] + f3 * pivots[3, j])
            for p in range(4):
                for j in range(side):
                    work[k + p, j] = pivots[p, j]


def inverse(matrices: NDArray, ridges: NDArray) -> NDArray:
    """The inverse of each float32 matrix plus its ridge on the diagonal. The side is a multiple of SIDE_MULTIPLE."""
    out = np.empty_like(matrices)
    _eliminate(matrices, ridges, True, out, np.empty_like(ridges))
    return out


def log_det(matrices: NDArray, ridges: NDArray) -> NDArray:
    """The logarithm of the determinant of the same, with each matrix divided by its ridge."""
    log_dets = np.empty_like(ridges)
    _eliminate(matrices, ridges, False, np.empty_like(matrices[:1]), log_dets)
    return log_dets
