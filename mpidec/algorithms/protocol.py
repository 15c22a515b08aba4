"""What an algorithm is. A user's own has these members by shape, and need not inherit anything."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Literal, Protocol, runtime_checkable

import numpy as np

from mpidec.agents import Functions, Network, State
from mpidec.codecs.base import Codec
from mpidec.support.spec import choose, require_members

#: The graphs that a method is known to work on: one undirected graph; any sequence that has doubly stochastic
#: weights in each round; or any strongly connected one.
GraphKind = Literal["fixed", "balanced", "any"]


class Algorithm(Protocol):
    """A method. Its state holds the iterate as ``x``, or as ``output`` if that is another variable.

    It may also have the attributes of ``Traits``, and the methods of the protocols below.
    """

    def init(self, net: Network) -> State:
        """Allocate every array and channel."""

    def step(self, s: State, f: Functions, k: int) -> None:
        """Do round ``k``, counted from 0."""


@runtime_checkable
class Configurable(Protocol):
    def configure(self, f: Functions, net: Network) -> Algorithm:
        """The method with its defaults filled in."""


@runtime_checkable
class Conditional(Protocol):
    def check(self, f: Functions, net: Network) -> None:
        """Raise ``InputError`` if the method's conditions fail."""


@runtime_checkable
class SolutionInPieces(Protocol):
    def solution(self, s: State) -> list[tuple[slice, np.ndarray]]:
        """Where the answer is not the iterate: the pieces of it that this rank holds, with their columns."""


@dataclass(frozen=True)
class Traits:
    """An algorithm's optional attributes, read and checked in one place."""

    #: ``dedicated`` or ``sharded``; None for a method on a graph.
    master: str | None
    graphs: str
    #: Whether ``step`` calls ``f.prox``.
    proximal: bool
    #: False if it only reaches a neighbourhood of the solution.
    exact: bool
    stepsize: float | None
    compressor: Codec | None
    schedule: Callable[[int], float] | None

    @classmethod
    def of(cls, algorithm: Algorithm) -> "Traits":
        require_members("algorithm", algorithm, "init", "step")
        defaults = {"master": None, "graphs": "fixed", "proximal": False, "exact": True}
        defaults |= dict.fromkeys(("stepsize", "compressor", "schedule"))
        found = {name: getattr(algorithm, name, default) for name, default in defaults.items()}  # all are optional
        master, stepsize = found["master"], found["stepsize"]
        return cls(
            master=choose("master", master, ("dedicated", "sharded")) if master else None,
            graphs=choose("kind of graphs", found["graphs"], ("fixed", "balanced", "any")),
            proximal=bool(found["proximal"]),
            exact=bool(found["exact"]),
            stepsize=float(stepsize) if isinstance(stepsize, Real) else None,
            compressor=found["compressor"],
            schedule=found["schedule"],
        )
