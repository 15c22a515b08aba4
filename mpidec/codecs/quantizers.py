"""Blockwise quantizers: one scale for each block, and a few bits for each coordinate."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import DTypeLike

from mpidec.codecs import blocks, symbols
from mpidec.codecs.base import FRAME, decodable, encodable, gaussian_sample, require_length
from mpidec.support import keys
from mpidec.support.errors import CorruptMessageError, InputError, NonFiniteError, require_integer, require_number


class _Quantizer:
    """Frames of scales and entropy-coded symbols. Subclasses set the levels, the norm and the rule."""

    block: int
    _rule = blocks.STOCHASTIC
    #: If not 0, a block's scale is this many of its root mean squares.
    _span = 0.0

    @property
    def _grid(self) -> tuple[int, float]:
        """The number of levels above zero, and the p of the norm that gives a block's scale."""
        raise NotImplementedError

    def __post_init__(self) -> None:
        require_integer("block", self.block, 1, FRAME)

    @cached_property
    def _width(self) -> int:
        if self._rule == blocks.SIGN:
            return 1
        return next(width for width in (2, 4, 8, 16) if self._grid[0] < 2 ** (width - 1))

    def _frames(self, x: np.ndarray) -> Iterator[tuple[int, np.ndarray, int]]:
        """Each frame's first block, its coordinates, and the bytes that its scales take."""
        length = FRAME // self.block * self.block
        for start in range(0, len(x), length):
            frame = x[start : start + length]
            yield start // self.block, frame, 2 * -(-len(frame) // self.block)

    def max_bytes(self, d: int, dtype: DTypeLike) -> int:
        frames = -(-d // (FRAME // self.block * self.block))
        return 2 * -(-d // self.block) + symbols.max_bytes(d, self._width) + 2 * max(frames - 1, 0)

    def encode(self, x: np.ndarray, buf: np.ndarray, key: int) -> int:
        return self._encode(encodable(self, x, buf), buf, int(key), False)

    def compress(self, x: np.ndarray, buf: np.ndarray, key: int) -> int:
        if encodable(self, x, buf) is not x:
            raise ValueError("x must be contiguous to be compressed in place")
        return self._encode(x, buf, int(key), True)

    def _encode(self, x: np.ndarray, buf: np.ndarray, key: int, in_place: bool) -> int:
        (levels, norm), block, size = self._grid, self.block, 0
        for first, frame, scale_bytes in self._frames(x):
            scales, codes = buf[size : size + scale_bytes], symbols.scratch(len(frame), self._width)
            frame_key = keys.skip_blocks(key, first)
            if not blocks.quantize(frame, block, levels, norm, self._span, self._rule, frame_key, scales, codes):
                raise NonFiniteError
            if in_place:
                blocks.dequantize(scales, codes, block, levels, self._rule, frame)
            size += scale_bytes
            size += symbols.write(codes, self._width, buf[size:])
        return size

    def decode(self, buf: np.ndarray, out: np.ndarray) -> None:
        buf, size = decodable(buf, out), 0
        for _, frame, scale_bytes in self._frames(out):
            scales, codes = buf[size : size + scale_bytes], symbols.scratch(len(frame), self._width)
            if len(scales) < scale_bytes:
                raise CorruptMessageError("the message's scales are cut short")
            size += scale_bytes
            size += symbols.read(buf[size:], self._width, codes)
            blocks.dequantize(scales, codes, self.block, self._grid[0], self._rule, frame)
        require_length(len(buf), size)


class _Unbiased(_Quantizer):
    norm: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.norm != math.inf:
            require_number("norm", self.norm, 1)

    def variance(self, d: int) -> float:
        """C on Gaussian input, to three digits."""
        return _gaussian_variance(*self._grid, 0.0, min(self.block, d))


@cache
def _gaussian_variance(levels: int, norm: float, span: float, block: int) -> float:
    x = np.abs(gaussian_sample(max(2**16 // block, 1) * block)).reshape(-1, block)
    scale = np.linalg.norm(x, norm, axis=1, keepdims=True) * (span / math.sqrt(block) if span else 1)
    step = np.maximum(scale, x.max(axis=1, keepdims=True)) / levels
    chance = x / step % 1
    return float(f"{(step**2 * chance * (1 - chance)).sum() / (x**2).sum():.3g}")


@dataclass(frozen=True)
class Ternary(_Unbiased):
    """P-norm quantization: x_j becomes M sign(x_j) with probability |x_j|/M, and otherwise 0. Unbiased.

    Parameters
    ----------
    block
        Coordinates that share one scale M.
    norm
        M is this p-norm of the block. A smaller p is sparser and noisier.
    """

    block: int = 256
    norm: float = math.inf

    @property
    def _grid(self) -> tuple[int, float]:
        return 1, float(self.norm)


@dataclass(frozen=True)
class QSGD(_Unbiased):
    """Randomized quantization: x_j goes to one of its two nearest multiples of M/levels. Unbiased.

    Parameters
    ----------
    levels
        Steps between zero and the scale M.
    block, norm
        As for ``Ternary``, which is the case of one level.
    """

    levels: int = 7
    block: int = 256
    norm: float = math.inf

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("levels", self.levels, 1, 32767)

    @property
    def _grid(self) -> tuple[int, float]:
        return self.levels, float(self.norm)


@dataclass(frozen=True)
class Round(_Quantizer):
    """Clipping: x_j is rounded to the nearest signed fixed-point number of ``bits`` bits. Biased.

    Parameters
    ----------
    bits
        From 2 to 16, the sign included. The largest number is the block's largest magnitude.
    block
        Coordinates that share one scale.
    """

    bits: int = 8
    block: int = 256
    _rule = blocks.NEAREST

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("bits", self.bits, 2, 16)

    @property
    def _grid(self) -> tuple[int, float]:
        return 2 ** (self.bits - 1) - 1, math.inf


@dataclass(frozen=True)
class Uniform(_Quantizer):
    """x_j is rounded to the nearest multiple of a step, which is set by the block's root mean square.

    Parameters
    ----------
    step
        In root mean squares of the block. Each halving costs about one more bit for each coordinate. A block
        with an entry of more than ten root mean squares may get a longer step, so that nothing is clipped.
    unbiased
        Round up or down at random, so that the mean is x_j. That doubles the squared error.
    block
        Coordinates that share one step.
    """

    step: float = 1.5
    unbiased: bool = False
    block: int = 256

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("step", self.step, 1e-4, 4)
        if not isinstance(self.unbiased, bool):
            raise InputError(f"unbiased must be true or false, not {self.unbiased!r}")
        levels, norm = self._grid
        vars(self).update(_span=float(levels * self.step), _rule=blocks.STOCHASTIC if self.unbiased else blocks.NEAREST)
        if self.unbiased:  # to have this member is to declare that
            vars(self)["variance"] = lambda d: _gaussian_variance(levels, norm, self._span, min(self.block, d))

    @property
    def _grid(self) -> tuple[int, float]:
        """The fewest levels, of those that fill 4, 8 or 16 bits, that reach ten root mean squares."""
        return next((levels for levels in (7, 127) if levels * self.step >= 10), 2**15 - 1), 2.0


@dataclass(frozen=True)
class Sign(_Quantizer):
    """One-bit quantization: x_j becomes sign(x_j) times the block's mean magnitude. Biased.

    Parameters
    ----------
    block
        Coordinates that share one scale. A zero in a non-zero block counts as positive.
    """

    block: int = 256
    _rule = blocks.SIGN

    @property
    def _grid(self) -> tuple[int, float]:
        return 1, 1.0
