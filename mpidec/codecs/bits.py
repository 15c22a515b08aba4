"""Rice codes on a little-endian bit stream, for use inside kernels.

A writer is the tuple (next byte, pending bits, their number), and a reader is a bit position. Neither
touches memory outside its buffer: a writer drops what does not fit and a reader sees zeros, and both keep
counting, so the caller compares one position with the buffer's length at the end.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from mpidec.kernels import inlined

Writer = tuple[int, int, int]


@inlined
def put(buf: np.ndarray, writer: Writer, value: int, width: int) -> Writer:
    """Append the ``width`` <= 31 bits of ``value``."""
    at, pending, count = writer
    pending |= value << count
    count += width
    if count < 32:
        return at, pending, count
    if at + 4 <= len(buf):
        for i in range(4):
            buf[np.uint64(at + i)] = pending >> (8 * i)
    return at + 4, pending >> 32, count - 32


@inlined
def put_rice(buf: np.ndarray, writer: Writer, value: int, k: int) -> Writer:
    """Append ``value >> k`` zeros, a one, and the low ``k`` <= 30 bits of ``value``."""
    zeros = value >> k
    while zeros + k > 30:
        run = min(zeros, 30)
        writer = put(buf, writer, 0, run)
        zeros -= run
    return put(buf, writer, ((value & ((1 << k) - 1)) << 1 | 1) << zeros, zeros + k + 1)


@inlined
def close(buf: np.ndarray, writer: Writer) -> int:
    """Pad to a whole byte, and return the number of bytes that the stream needs."""
    at, pending, count = writer
    size = at + (count + 7) // 8
    for i in range(at, min(size, len(buf))):
        buf[i] = pending >> (8 * (i - at))
    return size


@inlined
def peek(buf: np.ndarray, position: int) -> int:
    """The 56 bits from bit ``position`` on."""
    at, word = position >> 3, np.uint64(0)
    if at + 8 <= len(buf):
        for i in range(8):
            word |= np.uint64(buf[np.uint64(at + i)]) << np.uint64(8 * i)
    else:
        for i in range(len(buf) - at):
            word |= np.uint64(buf[at + i]) << np.uint64(8 * i)
    return np.int64(word >> np.uint64(position & 7)) & (2**56 - 1)


@inlined
def get_rice(buf: np.ndarray, position: int, k: int) -> tuple[int, int]:
    """The next Rice-coded value and the position after it. A stream that ends early gives 2**62."""
    zeros, word = 0, peek(buf, position)
    while word & (2**24 - 1) == 0:
        position, zeros = position + 24, zeros + 24
        if position >= 8 * len(buf) or zeros > 2**31:
            return 2**62, position
        word = peek(buf, position)
    run = trailing_zeros(word)
    return (zeros + run) << k | (word >> (run + 1)) & ((1 << k) - 1), position + run + 1 + k


@inlined
def rice_parameter(total: int, count: int) -> int:
    """The best k for ``count`` geometrically distributed values that sum to about ``total``."""
    k = 0
    while k < 30 and (100 * total + 48 * count) > (208 * count) << k:
        k += 1
    return k
