"""How every numba kernel is compiled.

numba's cache does not notice a change to a callee in another file, so a kernel calls only kernels of its own file.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# What vectorising needs. The full set also assumes that nothing is NaN, which breaks `isnan`.
_REORDERING = {"reassoc", "contract", "arcp", "nsz"}


def _compiled(function: Function, **options: Any) -> Function:
    options |= {"error_model": "numpy", "nogil": True}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no writable folder for the cache
        return cast(Function, numba.njit(**options)(function))


def kernel(function: Function) -> Function:
    """Compile `function`, letting the compiler reorder floating-point sums."""
    return _compiled(function, fastmath=_REORDERING)


def exact_kernel(function: Function) -> Function:
    """Compile `function` with IEEE arithmetic in the order written."""
    return _compiled(function)


def inlined(function: Function) -> Function:
    """Compile a helper into the kernels that call it, so that their loops still vectorise."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))
