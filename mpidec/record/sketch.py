"""A short linear summary of a long vector, so that metrics need not send vectors.

The sum of the agents' sketches is the sketch of their sum, and a sketch's norm estimates its vector's, with
a standard deviation of 7%. Short vectors are their own sketch.
"""

import hashlib

import numpy as np

from mpidec.kernels import random_bits, reordering_kernel

EXACT_DIMENSION = 256
#: A sketch can read low, so its norm is taken this many times where that would matter.
CAUTION = 2
_REPEATS, _BUCKETS, _RUN, _WINDOWS = 3, 32, 256, 1024
#: A run's signs are a random window of one of these rows. They are part of the file format.
_SIGNS = np.outer([1, -1], np.unpackbits(np.frombuffer(hashlib.shake_128(b"mpidec").digest(160), np.uint8)) * 2.0 - 1)


def width(d: int) -> int:
    """The length of the sketch of ``d`` coordinates."""
    return d if d <= EXACT_DIMENSION else _REPEATS * _BUCKETS


def sketch(x: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Add the sketch of ``x`` to the float64 vector ``out``."""
    if len(x) <= EXACT_DIMENSION:
        out += x
    else:
        _count_sketch(x, _SIGNS, np.zeros((_REPEATS, 2 * _RUN)), out)
    return out


@reordering_kernel
def _count_sketch(x: np.ndarray, signs: np.ndarray, sums: np.ndarray, out: np.ndarray) -> None:
    """Each run of coordinates gets random signs and a random shift; shifted places have random buckets."""
    for run in range((len(x) + _RUN - 1) // _RUN):
        part = x[run * _RUN : (run + 1) * _RUN]
        for repeat in range(_REPEATS):
            bits = np.int64(random_bits(repeat, run) >> np.uint64(1))
            row, sign = sums[repeat, bits % _RUN :], signs[bits >> 62, (bits >> 32) % _WINDOWS :]
            for j in range(len(part)):
                row[j] += sign[j] * part[j]
    for repeat in range(_REPEATS):
        for place in range(2 * _RUN):
            bucket = np.int64(random_bits(_REPEATS + repeat, place) % np.uint64(_BUCKETS))
            out[repeat * _BUCKETS + bucket] += sums[repeat, place] / _REPEATS**0.5


@reordering_kernel
def squared_distance(x: np.ndarray, y: np.ndarray) -> float:
    """|x - y|^2, or |x|^2 if ``y`` is empty."""
    total = 0.0
    for j in range(len(x)):
        total += (np.float64(x[j]) - y[j] if len(y) else np.float64(x[j])) ** 2
    return total
