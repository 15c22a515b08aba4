"""The nonsmooth term R, through its proximal map."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from mpidec.kernels import kernel, reordering_kernel
from mpidec.support.errors import InputError, require_number
from mpidec.support.spec import Catalogue


class Regularizer(Protocol):
    def value(self, x: np.ndarray) -> float:
        """R(x)."""

    def prox(self, x: np.ndarray, stepsize: float) -> ArrayLike | None:
        """Apply the proximal map to ``x`` in place, or return its result."""


@runtime_checkable
class Separable(Protocol):
    def part(self, start: int, stop: int, d: int) -> Regularizer:
        """R on a slice of the coordinates. Having this lets a master be sharded."""


def apply_prox(regularizer: Regularizer, x: np.ndarray, stepsize: float) -> np.ndarray:
    """Overwrite ``x`` with its proximal point, and return it."""
    if (returned := regularizer.prox(x, stepsize)) is not None:
        x[...] = returned
    return x


def project(regularizer: Regularizer | None, x: np.ndarray) -> np.ndarray:
    """Move ``x`` into R's domain, in place, and return it. That is all that a prox does with next to no step."""
    return x if regularizer is None else apply_prox(regularizer, x, 1e-30)


@dataclass(frozen=True)
class Penalty:
    """l1 |x|_1 + (l2/2) |x|^2 on the box [lower, upper], for all but the last ``free`` coordinates."""

    l1: float = 0.0
    l2: float = 0.0
    lower: ArrayLike = -math.inf
    upper: ArrayLike = math.inf
    free: int = 0

    def __post_init__(self) -> None:
        require_number("l1", self.l1)
        require_number("l2", self.l2)
        try:
            lower, upper = self.bounds
        except ValueError:
            raise InputError("lower and upper must be numbers, or vectors of one length") from None
        if not (lower <= upper).all():
            raise InputError(f"lower must be at most upper, but they are {self.lower} and {self.upper}")

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """``lower`` and ``upper`` as vectors of one length, which may be 1."""
        lower, upper = np.broadcast_arrays(np.array(self.lower, float), np.array(self.upper, float))
        return lower.flatten(), upper.flatten()

    def value(self, x: np.ndarray) -> float:
        """R(x), with the box left out: the prox's output always lies inside it."""
        return _elastic_net(x[: len(x) - self.free], float(self.l1), float(self.l2))

    def prox(self, x: np.ndarray, stepsize: float) -> None:
        lower, upper = self.bounds
        if len(lower) not in (1, len(x)):
            raise InputError(f"the bounds have {len(lower)} entries, but x has {len(x)}")
        _shrink(x, len(x) - self.free, stepsize * self.l1, 1 / (1 + stepsize * self.l2), lower, upper)

    def part(self, start: int, stop: int, d: int) -> "Penalty":
        lower, upper = (b[start:stop] if len(b) > 1 else b for b in self.bounds)
        return replace(self, lower=lower, upper=upper, free=min(max(stop - d + self.free, 0), stop - start))


def sparing_intercepts(regularizer: Regularizer | None, intercepts: int) -> Regularizer | None:
    """A built-in regulariser that leaves x's last entries alone, unless it has a bound for each entry."""
    if isinstance(regularizer, Penalty) and len(regularizer.bounds[0]) == 1 and intercepts > regularizer.free:
        return replace(regularizer, free=intercepts)
    return regularizer


@reordering_kernel
def _elastic_net(x: np.ndarray, l1: float, l2: float) -> float:
    total = 0.0
    for j in range(len(x)):
        total += (l1 + l2 / 2 * abs(x[j])) * abs(x[j])
    return total


@kernel
def _shrink(x: np.ndarray, count: int, cut: float, scale: float, lower: np.ndarray, upper: np.ndarray) -> None:
    for j in range(count):
        b = j if len(lower) > 1 else 0
        value = (x[j] - min(max(x[j], -cut), cut)) * scale
        x[j] = lower[b] if value < lower[b] else upper[b] if value > upper[b] else value


def L1(weight: float) -> Penalty:
    """weight |x|_1."""
    return Penalty(l1=weight)


def ElasticNet(l1: float, l2: float) -> Penalty:
    """l1 |x|_1 + (l2/2) |x|^2."""
    return Penalty(l1=l1, l2=l2)


def Box(lower: ArrayLike = -math.inf, upper: ArrayLike = math.inf) -> Penalty:
    """lower <= x <= upper, with numbers or vectors as bounds."""
    return Penalty(lower=lower, upper=upper)


def NonNegative() -> Penalty:
    """x >= 0."""
    return Penalty(lower=0.0)


class Prox:
    """A regulariser from plain functions.

    Parameters
    ----------
    prox
        ``prox(x, stepsize)`` returns the minimiser over z of R(z) + |z - x|^2 / (2 stepsize).
    value
        ``value(x)`` returns R(x). Leave it out for a constraint.
    """

    def __init__(
        self, prox: Callable[[np.ndarray, float], ArrayLike | None], value: Callable[[np.ndarray], float] | None = None
    ) -> None:
        self._prox, self._value = prox, value

    def prox(self, x: np.ndarray, stepsize: float) -> ArrayLike | None:
        return self._prox(x, stepsize)

    def value(self, x: np.ndarray) -> float:
        return self._value(x) if self._value else 0.0


REGULARIZERS: Catalogue[Regularizer] = Catalogue(
    "regularizer", {"l1": L1, "elastic-net": ElasticNet, "box": Box, "non-negative": NonNegative}
)
