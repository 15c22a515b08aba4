"""Stepsize schedules. A schedule is any function of the round k that returns a factor for the stepsize."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from mpidec.support.errors import require_integer, require_number
from mpidec.support.spec import Catalogue


@dataclass(frozen=True)
class Diminishing:
    """(1 + k/scale)^-power. With power at most 1 the steps sum to infinity, so DGD reaches the solution."""

    power: float = 0.5
    scale: float = 1.0

    def __post_init__(self) -> None:
        require_number("power", self.power, 0, 1, above=True)
        require_number("scale", self.scale, above=True)

    def __call__(self, k: int) -> float:
        return (1 + k / self.scale) ** -self.power


@dataclass(frozen=True)
class Step:
    """Multiply by ``factor`` after every ``every`` rounds."""

    every: int
    factor: float = 0.1

    def __post_init__(self) -> None:
        require_integer("every", self.every)
        require_number("factor", self.factor, 0, 1, above=True)

    def __call__(self, k: int) -> float:
        return max(self.factor ** (k // self.every), 1e-12)


@dataclass(frozen=True)
class Cosine:
    """Half a cosine from 1 down to ``floor`` over ``rounds`` rounds, and ``floor`` after them."""

    rounds: int
    floor: float = 0.001

    def __post_init__(self) -> None:
        require_integer("rounds", self.rounds)
        require_number("floor", self.floor, 0, 1, above=True)

    def __call__(self, k: int) -> float:
        return self.floor + (1 - self.floor) * (1 + math.cos(math.pi * min(k / self.rounds, 1))) / 2


SCHEDULES: Catalogue[Callable[[int], float]] = Catalogue(
    "schedule", {"diminishing": Diminishing, "step": Step, "cosine": Cosine}
)
