"""The named graphs, on the nodes 0 to n - 1. Each is connected; a changing one is so over time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import networkx as nx
import numpy as np

from mpidec.support import keys, limits
from mpidec.support.errors import InputError, require_integer, require_number
from mpidec.support.spec import Catalogue

#: One graph; a list of them, used in turn; or a function of the round.
Graphs: TypeAlias = nx.Graph | Sequence[nx.Graph] | Callable[[int], nx.Graph]

_DRAWS = 100


def _require_size(n: int, degree: float = 2) -> None:
    require_integer("the number of agents", n, 1, limits.AGENTS)
    if (edges := n * min(degree, n - 1) / 2) > limits.EDGES:
        raise InputError(f"{edges:,.0f} edges are above the limit of {limits.EDGES:,}")


def _circulant(n: int, offsets: list[int]) -> nx.Graph:
    _require_size(n)
    return nx.circulant_graph(n, [offset for offset in offsets if offset < n])


def ring(n: int) -> nx.Graph:
    """A cycle. A ring of two has one edge."""
    return _circulant(n, [1])


def exponential(n: int) -> nx.Graph:
    """A ring with chords to the agents 2, 4, 8, ... places away."""
    return _circulant(n, [2**power for power in range(limits.AGENTS.bit_length())])


def path(n: int) -> nx.Graph:
    """A line."""
    _require_size(n)
    return nx.path_graph(n)


def star(n: int) -> nx.Graph:
    """Agent 0 joined to each of the other n - 1."""
    _require_size(n)
    return nx.star_graph(n - 1)


def complete(n: int) -> nx.Graph:
    """Every pair joined."""
    _require_size(n, n)
    return nx.complete_graph(n)


def _lattice(n: int, rows: int | None, periodic: bool) -> nx.Graph:
    _require_size(n)
    require_integer("rows", rows)
    rows = rows or max(r for r in range(1, math.isqrt(n) + 1) if n % r == 0)
    if n % rows:
        raise InputError(f"{n} agents do not fill {rows} equal rows")
    lattice = nx.grid_2d_graph(rows, n // rows, periodic=periodic)
    return nx.convert_node_labels_to_integers(lattice, ordering="sorted")


def grid(n: int, *, rows: int | None = None) -> nx.Graph:
    """A rectangle of n agents, as square as n allows."""
    return _lattice(n, rows, False)


def torus(n: int, *, rows: int | None = None) -> nx.Graph:
    """A grid whose rows and columns wrap around."""
    return _lattice(n, rows, True)


def hypercube(n: int) -> nx.Graph:
    """Agents joined when their numbers differ in one bit; n is a power of two."""
    _require_size(n)
    if n & (n - 1):
        raise InputError(f"a hypercube needs a power of two agents, not {n}")
    graph = nx.empty_graph(n)
    graph.add_edges_from((i, i ^ 1 << bit) for i in range(n) for bit in range(int(n).bit_length() - 1))
    return graph


def _first_connected(draw: Callable[[int], nx.Graph], seed: int, remedy: str) -> nx.Graph:
    require_integer("seed", seed, 0)
    for attempt in range(_DRAWS):
        graph = draw(int(seed) * _DRAWS + attempt)
        if (nx.is_strongly_connected if graph.is_directed() else nx.is_connected)(graph):
            return graph
    raise InputError(f"none of {_DRAWS} draws was connected: raise {remedy}")


def random(n: int, p: float | None = None, seed: int = 0) -> nx.Graph:
    """A connected Erdős-Rényi graph: each edge has probability p, by default 1.5 ln(n)/n."""
    _require_size(n)
    require_number("p", p, 0, 1, above=True)
    chance = p or min(1, 1.5 * math.log(n) / n)
    _require_size(n, chance * n)
    return _first_connected(lambda s: nx.fast_gnp_random_graph(n, chance, seed=s), seed, "p")


def random_regular(n: int, degree: int = 4, seed: int = 0) -> nx.Graph:
    """A connected random graph in which each agent has ``degree`` neighbours, or all n - 1."""
    require_integer("degree", degree)
    _require_size(n, degree)
    if degree >= n - 1:
        return complete(n)
    if n * degree % 2:
        raise InputError(f"no graph has {n} agents of degree {degree}: their product must be even")
    return _first_connected(lambda s: nx.random_regular_graph(degree, n, seed=s), seed, "degree")


def geometric(n: int, radius: float | None = None, seed: int = 0) -> nx.Graph:
    """Random points in the unit square, joined within ``radius``, by default sqrt(2 ln(n)/(pi n))."""
    _require_size(n)
    require_number("radius", radius, above=True)
    reach = radius or math.sqrt(2 * math.log(n) / (math.pi * n))
    _require_size(n, math.pi * min(reach, 1) ** 2 * n)
    return _first_connected(lambda s: nx.random_geometric_graph(n, reach, seed=s), seed, "radius")


def _shifted(n: int, offset: int) -> nx.DiGraph:
    _require_size(n)
    graph = nx.empty_graph(n, nx.DiGraph)
    graph.add_edges_from((i, (i + offset) % n) for i in range(n) if offset % n)
    return graph


def directed_ring(n: int) -> nx.DiGraph:
    """A cycle in which agent i sends only to agent i + 1."""
    return _shifted(n, 1)


def directed_random(n: int, p: float | None = None, seed: int = 0) -> nx.DiGraph:
    """A strongly connected random graph: each one-way edge has probability p, by default 2 ln(n)/n."""
    _require_size(n)
    require_number("p", p, 0, 1, above=True)
    chance = p or min(1, 2 * math.log(n) / n)
    _require_size(n, 2 * chance * n)
    return _first_connected(lambda s: nx.fast_gnp_random_graph(n, chance, seed=s, directed=True), seed, "p")


def one_peer(n: int) -> list[nx.DiGraph]:
    """The one-peer exponential graphs: in turn, each agent sends to the one 1, 2, 4, ... places on.

    If n is a power of two, log2(n) rounds give every agent the exact mean.
    """
    _require_size(n)
    return [_shifted(n, 2**power) for power in range(max((int(n) - 1).bit_length(), 1))]


@dataclass(frozen=True)
class RandomMatchings:
    """A function of the round that pairs the agents off afresh. If their number is odd, one sits out."""

    agents: int
    seed: int | None

    def __call__(self, k: int) -> nx.Graph:
        key = keys.in_round(keys.stream(self.seed or 0, "matching", 0), k)
        order = np.random.default_rng(key).permutation(self.agents).tolist()
        graph = nx.empty_graph(self.agents)
        graph.add_edges_from(zip(order[::2], order[1::2], strict=False))
        return graph


def matching(n: int, seed: int | None = None) -> RandomMatchings:
    """In each round, the agents exchange in new random pairs. The seed is by default the run's."""
    _require_size(n)
    require_integer("seed", seed, 0)
    return RandomMatchings(n, seed)


_FIXED = ring, path, star, complete, grid, torus, hypercube, exponential, random, random_regular, geometric
_MAKERS: tuple[Callable[..., Graphs], ...] = (*_FIXED, directed_ring, directed_random, one_peer, matching)
GRAPHS = Catalogue("graph", {make.__name__.replace("_", "-"): make for make in _MAKERS})
