"""A short linear summary of a long vector, so that metrics need not send vectors.

The sum of the agents' sketches is the sketch of their sum, and a sketch's norm estimates its vector's, with
a standard deviation of 7%. Short vectors are their own sketch.
"""

import numpy as np

from mpidec.kernels import kernel, random_bits, reordering_kernel

EXACT_DIMENSION = 256
_REPEATS, _BUCKETS = 3, 32


def width(d: int) -> int:
    """The length of the sketch of ``d`` coordinates."""
    return d if d <= EXACT_DIMENSION else _REPEATS * _BUCKETS


def sketch(x: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Add the sketch of ``x`` to the float64 vector ``out``."""
    if len(x) <= EXACT_DIMENSION:
        out += x
    else:
        _count_sketch(x, out)
    return out


@kernel
def _count_sketch(x: np.ndarray, out: np.ndarray) -> None:
    """Each run of 32 coordinates gets random signs and a random rotation, and is added to 32 buckets."""
    by_rotation = np.zeros((_REPEATS, _BUCKETS, _BUCKETS))
    last = np.zeros(_BUCKETS, x.dtype)
    for run in range((len(x) + _BUCKETS - 1) // _BUCKETS):
        part = x[run * _BUCKETS : (run + 1) * _BUCKETS]
        for j in range(len(part) if len(part) < _BUCKETS else 0):
            last[j] = part[j]
        for repeat in range(_REPEATS):
            bits = random_bits(repeat, run)
            _add_signed(
                by_rotation[repeat, bits >> np.uint64(59)], part if len(part) == _BUCKETS else last, bits
            )
    for repeat in range(_REPEATS):
        for rotation in range(_BUCKETS):
            for j in range(_BUCKETS):
                out[repeat * _BUCKETS + (j + rotation) % _BUCKETS] += (
                    by_rotation[repeat, rotation, j] / _REPEATS**0.5
                )


@reordering_kernel
def _add_signed(sums: np.ndarray, part: np.ndarray, bits: np.uint64) -> None:
    for j in range(len(sums)):
        sums[j] += -part[j] if bits >> np.uint64(j) & np.uint64(1) else part[j]


@reordering_kernel
def squared_distance(x: np.ndarray, y: np.ndarray) -> float:
    """|x - y|^2, or |x|^2 if ``y`` is empty."""
    total = 0.0
    for j in range(len(x)):
        total += (np.float64(x[j]) - y[j] if len(y) else np.float64(x[j])) ** 2
    return total
