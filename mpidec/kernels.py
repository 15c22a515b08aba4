"""Compiled loops that all algorithms share, and the decorator that compiles them."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.extending import overload

from mpidec.kernel_cache import KernelCache
from mpidec.keys import BLOCK_STEP, MASK

#: A coefficient (a float, or one float per row) and the array that it multiplies.
Term = tuple[Any, Any]
_ABSENT: Term = (0.0, None)
#: The compiler's options and ``of_row`` are in this file, so every kernel depends on it.
_THIS_FILE = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first use, and keep the machine code on disk where there is a place for it."""
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with contextlib.suppress(RuntimeError):  # neither the install folder nor the home folder can be written
        compiled._cache = KernelCache(function, _THIS_FILE)
    return compiled


def lean_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that allocates nothing, and so need not count references to the slices that it takes."""
    return kernel(function, _nrt=False)


def inlined(function: Callable[..., Any]) -> Any:
    """A lean kernel for other kernels' inner loops."""
    return kernel(function, _nrt=False, forceinline=True)


def reordering_kernel(function: Callable[..., Any]) -> Any:
    """A lean kernel that may reorder sums. The order is still fixed on one CPU type."""
    return kernel(function, fastmath={"reassoc", "contract"}, _nrt=False)


@kernel
def random_bits(key: int, index: int) -> np.uint64:
    """The ``index``-th 64 random bits of ``key``, by the SplitMix64 finaliser."""
    z = (np.uint64(key) + np.uint64(index) * np.uint64(BLOCK_STEP)) & np.uint64(MASK)
    z += np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def of_row(coefficient: Any, row: int) -> float:
    """A coefficient that is one number, or one for each row."""
    return coefficient[row] if isinstance(coefficient, np.ndarray) else coefficient


@overload(of_row)
def _compile_of_row(coefficient: Any, row: int) -> Any:
    def per_row(coefficient: Any, row: int) -> float:
        return coefficient[row]

    def same_for_all(coefficient: Any, row: int) -> float:
        return coefficient

    return per_row if isinstance(coefficient, numba.types.Array) else same_for_all


@lean_kernel
def _combine(out: np.ndarray, a: Any, x: Any, b: Any, y: Any, c: Any, z: Any, e: Any, w: Any) -> None:
    real = out.dtype.type
    if (
        (x is not None and x.shape != out.shape)
        or (y is not None and y.shape != out.shape)
        or (z is not None and z.shape != out.shape)
        or (w is not None and w.shape != out.shape)
    ):
        raise ValueError("combine needs arrays of one shape")
    for i in range(out.shape[0]):
        ai, bi, ci, ei = real(of_row(a, i)), real(of_row(b, i)), real(of_row(c, i)), real(of_row(e, i))
        for j in range(out.shape[1]):
            total = ai * (out[i, j] if x is None else x[i, j])
            if y is not None:
                total += bi * y[i, j]
            if z is not None:
                total += ci * z[i, j]
            if w is not None:
                total += ei * w[i, j]
            out[i, j] = total


def combine(
    out: np.ndarray, first: Term, second: Term = _ABSENT, third: Term = _ABSENT, fourth: Term = _ABSENT
) -> None:
    """``out = a x + b y + ...`` for up to four terms ``(a, x)``, in one pass with no temporaries.

    Arrays are two-dimensional, a row per agent. Any of them may be ``out``; that is fastest as the first.
    """
    (a, x), (b, y), (c, z), (e, w) = first, second, third, fourth
    _combine(out, a, None if x is out else x, b, y, c, z, e, w)


@kernel
def first_nonfinite_row(x: np.ndarray) -> int:
    """The first row that holds NaN or infinity, or -1."""
    for i in range(x.shape[0]):
        bad = False
        for j in range(x.shape[1]):
            bad |= x[i, j] - x[i, j] != 0
        if bad:
            return i
    return -1
