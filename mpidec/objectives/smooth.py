"""One agent's private function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from mpidec.support.errors import InputError, require_number


class Objective(Protocol):
    """An f_i that writes its gradient in place. ``Smooth`` is the simpler way to give one.

    Optional members: the constants ``L`` and ``mu``; ``sample(x, out, key)``, a stochastic gradient that
    depends on the integer ``key`` alone; and ``digest``, a string that changes when the data does.
    """

    def value(self, x: np.ndarray) -> float:
        """f_i(x)."""

    def grad(self, x: np.ndarray, out: np.ndarray) -> None:
        """Write the gradient at ``x`` into ``out``."""


@dataclass(frozen=True)
class Smooth:
    """An f_i from plain functions of a vector, which they must not change.

    Parameters
    ----------
    value, grad
        ``value(x)`` returns f_i(x), and ``grad(x)`` its gradient.
    L
        The gradient's Lipschitz constant. Default stepsizes need it.
    mu
        The modulus of strong convexity, if known. APAPC needs it.
    sample
        ``sample(x, rng)`` returns a stochastic gradient, which the algorithm then uses in place of
        ``grad``. Draw from the NumPy generator ``rng``, and the run is reproducible and resumable.
    """

    value: Callable[[np.ndarray], Any]
    grad: Callable[[np.ndarray], Any]
    L: float | None = None
    mu: float | None = None
    sample: Callable[[np.ndarray, np.random.Generator], Any] | None = None

    def __post_init__(self) -> None:
        for name in ("value", "grad"):
            if not callable(getattr(self, name)):
                raise InputError(f"{name} must be a function of x, not {type(getattr(self, name)).__name__}")
        require_number("L", self.L)
        require_number("mu", self.mu)
