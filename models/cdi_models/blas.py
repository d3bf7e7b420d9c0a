"""Linear algebra on one thread. The matrices are small, so threads only fight, and sums then have one order."""

import importlib
from contextlib import AbstractContextManager

from threadpoolctl import threadpool_limits


def one_blas_thread() -> AbstractContextManager:
    importlib.import_module("scipy.linalg")  # SciPy has a BLAS of its own, and only loaded ones are limited
    return threadpool_limits(1)
