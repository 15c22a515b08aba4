"""The graph of one round, as arrays."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import networkx as nx
import numpy as np

from mpidec.graphs.plan import Edges, Stochastic
from mpidec.graphs.weights import metropolis
from mpidec.support.errors import InputError


@dataclass(frozen=True, eq=False)
class Snapshot:
    """``pairs`` is (k, 2) and sorted: a sender and a receiver if the graph is directed, and otherwise i < j.

    ``weights`` has one for each pair, or is None for the default ones. ``sums`` says which sums of the given
    weights' matrix are 1.
    """

    agents: int
    pairs: np.ndarray
    directed: bool = False
    weights: np.ndarray | None = None
    sums: Stochastic = "both"

    @classmethod
    def of(cls, graph: nx.Graph, agent_of: Mapping[Hashable, int]) -> "Snapshot":
        """Loops and repeated edges are left out."""
        n = len(agent_of)
        pairs = np.array([(agent_of[u], agent_of[v]) for u, v in graph.edges() if u != v], np.int64).reshape(-1, 2)
        if not graph.is_directed():
            pairs.sort(axis=1)
        return cls(n, np.column_stack(divmod(np.unique(pairs @ [n, 1]), n)), graph.is_directed())

    def degrees(self) -> tuple[np.ndarray, np.ndarray]:
        """To how many agents each one sends, and from how many it receives."""
        first, second = (np.bincount(ends, minlength=self.agents) for ends in self.pairs.T)
        return (first, second) if self.directed else (first + second, first + second)

    @property
    def balanced(self) -> bool:
        """Whether it has doubly stochastic weights: by default, if each agent sends to as many as it hears from."""
        return self.sums == "both" if self.weights is not None else np.array_equal(*self.degrees())

    def keeping(self, kept: np.ndarray) -> "Snapshot":
        """Some of the pairs. A given weight of the others falls to the diagonal."""
        return replace(self, pairs=self.pairs[kept], weights=None if self.weights is None else self.weights[kept])

    def edges(self, stochastic: Stochastic) -> Edges:
        """An undirected graph's weights are symmetric, and so serve for every ``stochastic``."""
        senders, receivers = self.pairs.T
        if not self.directed:
            weights = metropolis(self.agents, self.pairs) if self.weights is None else self.weights
            return Edges(
                np.concatenate([senders, receivers]), np.concatenate([receivers, senders]), np.tile(weights, 2)
            )
        weights = self._directed_weights(stochastic)
        if stochastic != "columns":
            return Edges(senders, receivers, weights)
        sent, taken = (np.bincount(ends, weights, self.agents) for ends in (senders, receivers))
        return Edges(senders, receivers, weights, sent - taken)

    def _directed_weights(self, stochastic: Stochastic) -> np.ndarray:
        """By default a receiver weighs itself and its senders equally, or a sender splits its vector equally."""
        if self.weights is not None:
            if self.sums not in ("both", stochastic):
                other = "rows" if self.sums == "columns" else "columns"
                raise InputError(f"this method needs a W whose {other} sum to 1, but only its {self.sums} do")
            return self.weights
        out_degrees, in_degrees = self.degrees()
        if stochastic == "rows":
            return 1 / (1 + in_degrees[self.pairs[:, 1]])
        if stochastic == "columns":
            return 1 / (1 + out_degrees[self.pairs[:, 0]])
        if not self.balanced:
            agent = int((out_degrees != in_degrees).argmax())
            raise InputError(
                f"agent {agent} sends to {out_degrees[agent]} agent(s) but hears from {in_degrees[agent]}, so the "
                "graph has no ready doubly stochastic weights: use push-pull, which needs none"
            )
        return np.full(len(self.pairs), 1 / (1 + in_degrees.max()))
