"""The graph of every round of a run. A fixed graph is a sequence of period 1."""

import functools
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mpidec.graphs.plan import Edges, Stochastic
from mpidec.graphs.snapshot import Snapshot
from mpidec.graphs.symmetric import Mixing
from mpidec.support import keys
from mpidec.support.errors import InputError


class GraphSequence:
    """The ``snapshots`` in turn, or a ``function`` of the round, of which they are then the first few.

    Attributes
    ----------
    mixing
        The weights and spectrum of a single undirected graph, before any of its links fail.
    link_failure
        The chance that an edge is missing from a round. An undirected edge fails both ways at once.
    period
        After how many rounds the graphs repeat, or None if they never do.
    """

    def __init__(
        self,
        snapshots: Sequence[Snapshot],
        function: Callable[[int], Snapshot] | None = None,
        mixing: Mixing | None = None,
        link_failure: float = 0.0,
        seed: int = 0,
    ) -> None:
        self.snapshots, self.function, self.mixing = snapshots, function, mixing
        self.link_failure, self.seed, self.agents = link_failure, seed, snapshots[0].agents
        self.period = None if function or link_failure else len(snapshots)
        self.changing = self.period != 1
        self.directed = any(snapshot.directed for snapshot in snapshots)
        #: Whether there is one symmetric W.
        self.symmetric = not (self.changing or self.directed)
        #: Whether every round has doubly stochastic weights. One-way links that fail upset any balance.
        self.balanced = all(snapshot.balanced for snapshot in snapshots) and not (self.directed and link_failure)
        self.snapshot = functools.lru_cache(1)(self._snapshot)  # a method may have several channels

    @classmethod
    def fixed(cls, mixing: Mixing, link_failure: float = 0.0, seed: int = 0) -> "GraphSequence":
        """The sequence of one undirected graph."""
        return cls([Snapshot(mixing.agents, mixing.edges, weights=mixing.weights)], None, mixing, link_failure, seed)

    def _snapshot(self, k: int) -> Snapshot:
        snapshot = self.function(k) if self.function else self.snapshots[k % len(self.snapshots)]
        if not self.link_failure:
            return snapshot
        rng = np.random.default_rng(keys.in_round(keys.stream(self.seed, "links", 0), k))
        return snapshot.keeping(rng.random(len(snapshot.pairs)) >= self.link_failure)

    @property
    def kind(self) -> str:
        """In words, for messages."""
        return ", ".join(word for word, holds in (("changing", self.changing), ("directed", self.directed)) if holds)

    def require_mixing(self) -> Mixing:
        """For what needs W's eigenvalues."""
        if self.mixing is None or self.changing:
            raise InputError(f"a {self.kind} graph has no single symmetric W, so there are no eigenvalues to go by")
        return self.mixing

    def plan(self, stochastic: Stochastic = "both", lambda_min: float | None = None) -> "GraphPlan":
        """The weighted edges of each round, with W rescaled to ``lambda_min`` if that is given."""
        scale = 1.0 if lambda_min is None else self.require_mixing().scale_for(lambda_min)
        return GraphPlan(self, stochastic if self.directed else "both", scale)

    def signature(self) -> str:
        """The number of edges and a checksum, by which ranks and resumed runs know that they have one graph."""
        if self.mixing and not self.changing:  # its weights are known by their spectrum
            return f"{len(self.mixing.edges)}:{zlib.crc32(self.mixing.edges.tobytes()):08x}"
        checksum = zlib.crc32(repr([self.link_failure, self.period]).encode())
        for snapshot in self.snapshots:
            weights = b"" if snapshot.weights is None else snapshot.weights.round(9).tobytes()
            checksum = zlib.crc32(bytes([snapshot.directed]) + snapshot.pairs.tobytes() + weights, checksum)
        return f"{sum(len(snapshot.pairs) for snapshot in self.snapshots)}:{checksum:08x}"


@dataclass(frozen=True)
class GraphPlan:
    graphs: GraphSequence
    stochastic: Stochastic
    scale: float
    sender = None

    @property
    def period(self) -> int | None:
        return self.graphs.period

    def edges(self, k: int) -> Edges:
        edges = self.graphs.snapshot(k).edges(self.stochastic)
        return edges if self.scale == 1 else edges._replace(weights=edges.weights * self.scale)
