"""From what a user gives as ``graph`` and ``weights`` to the graph of every round."""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, TypeAlias

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike

from mpidec.graphs.matrices import given_matrix, weighted_by
from mpidec.graphs.plan import Stochastic
from mpidec.graphs.sequence import GraphSequence
from mpidec.graphs.snapshot import Snapshot
from mpidec.graphs.symmetric import Mixing
from mpidec.graphs.topologies import GRAPHS, Graphs, RandomMatchings
from mpidec.graphs.weights import WEIGHTS
from mpidec.support import limits
from mpidec.support.errors import InputError, require_integer, require_number
from mpidec.support.spec import Catalogue, Part, match

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray

GraphLike: TypeAlias = Graphs | str | os.PathLike[str] | None
WeightsLike: TypeAlias = "ArrayLike | sparray | str | os.PathLike[str] | None"

_FILE_SUFFIXES = (".txt", ".csv", ".tsv", ".dat", ".edges", ".edgelist", ".adjlist", ".npy", ".mtx", ".graphml", ".gml")
#: A function of the round is looked at for so many rounds, and then for more until its graphs connect the agents.
_FIRST_ROUNDS, _MOST_ROUNDS = 32, 2**15


def mixing_matrix(
    graph: GraphLike,
    weights: str | None = None,
    *,
    lambda_min: float | None = None,
    stochastic: Stochastic = "rows",
    sparse: bool = False,
) -> "np.ndarray | csr_array":
    """The mixing matrix W of a connected graph. Agent i gives what it receives from agent j the weight W[i, j].

    Parameters
    ----------
    weights
        For an undirected graph: ``metropolis`` (the default), ``laplacian`` (or ``max-degree``),
        ``local-degree``, ``best-constant`` or ``fdla``.
    lambda_min
        Scale the weights so that this is the smallest eigenvalue. At or below -1 the matrix is relaxed,
        and only EXTRA and NIDS accept it, down to -5/3.
    stochastic
        For a directed graph: whether the ``rows`` or the ``columns`` sum to 1.
    sparse
        Return a SciPy sparse array in place of a NumPy array.
    """
    graphs = resolve(graph, weights)
    if graphs.changing:
        raise InputError("a changing graph has a matrix for each round, and no single one")
    if stochastic not in ("rows", "columns", "both"):
        raise InputError(f"stochastic must be 'rows', 'columns' or 'both', not {stochastic!r}")
    matrix = graphs.plan(stochastic, lambda_min).edges(0).matrix(graphs.agents)
    return matrix if sparse else matrix.toarray()


def mixing(graph: GraphLike = None, weights: WeightsLike = None, agents: int | None = None) -> Mixing:
    """The weights and spectrum of a fixed, undirected graph."""
    return resolve(graph, weights, agents).require_mixing()


def resolve(
    graph: GraphLike = None,
    weights: WeightsLike = None,
    agents: int | None = None,
    *,
    fit: bool = True,
    directed: bool = False,
    link_failure: float | None = None,
    seed: int = 0,
) -> GraphSequence:
    """The sequence that a user describes, by default a ring.

    ``weights`` is a rule, a matrix or a matrix file. A graph or matrix that has a size must have ``agents``
    nodes, unless ``fit`` is false, which makes ``agents`` apply to named graphs alone.
    """
    require_number("link_failure", link_failure, 0, 0.99)
    rule = "metropolis" if weights is None else weights
    matrix = None if _names_a_part(rule, WEIGHTS) else given_matrix(rule)
    size = matrix.shape[0] if matrix is not None and not (fit and agents) else agents
    graphs = _graph_of(matrix, directed) if graph is None and matrix is not None else _built(graph, size, directed)
    if isinstance(graphs, RandomMatchings) and graphs.seed is None:
        graphs = replace(graphs, seed=seed)

    function = None
    if isinstance(graphs, nx.Graph | Sequence):
        snapshots = _listed_snapshots([graphs] if isinstance(graphs, nx.Graph) else graphs)
    else:
        function, snapshots = _sampled(graphs, agents if fit else None)
    first = snapshots[0]
    if fit and agents not in (None, first.agents):
        raise InputError(f"the graph has {first.agents} nodes, but there are {agents} agents")
    if directed and not any(snapshot.directed for snapshot in snapshots):
        raise InputError("--directed is for a graph file that does not say so itself, but this graph is undirected")

    single = function is None and len(snapshots) == 1
    if single and matrix is not None:
        snapshots = [first := weighted_by(matrix, first)]
    elif single and not first.directed:
        values = WEIGHTS.build(str(rule), first.agents, first.pairs) if first.agents > 1 else np.empty(0)
        snapshots = [first := replace(first, weights=np.asarray(values, float))]
    elif matrix is not None or not match(str(rule), ["metropolis"]):
        raise InputError(
            "the weight rules are for undirected graphs: leave the weights out, or give a matrix"
            if single
            else "each graph of a sequence gets its default weights: leave the weights out"
        )
    if first.weights is not None and (link_failure or first.directed):
        _require_averaging(first)
    if single and not first.directed and first.weights is not None:
        found = Mixing.of(first.agents, first.pairs, first.weights, chosen=weights is not None)
        return GraphSequence.fixed(found, link_failure or 0.0, seed)
    return GraphSequence(snapshots, function, None, link_failure or 0.0, seed)


def _names_a_part(text: object, catalogue: Catalogue[Part]) -> bool:
    """Whether ``text`` names a part, and not a file. A word that is neither is refused here."""
    if not isinstance(text, str):
        return False
    if text in catalogue:
        return True
    if os.path.exists(os.path.expanduser(text)) or os.sep in text.partition(":")[0]:
        return False
    if text.lower().endswith(_FILE_SUFFIXES):
        return False
    catalogue.find(text.partition(":")[0].strip())
    return True


def _graph_of(matrix: "csr_array", directed: bool) -> nx.Graph:
    graph = nx.empty_graph(matrix.shape[0], nx.DiGraph if directed else nx.Graph)
    graph.add_edges_from(np.transpose(matrix.nonzero())[:, ::-1].tolist())
    return graph


def _built(graph: GraphLike, agents: int | None, directed: bool) -> Graphs:
    """The networkx graph or graphs behind a name or a file."""
    if graph is None or _names_a_part(graph, GRAPHS):
        graph = GRAPHS.build(str(graph or "ring"), agents or 1)
    elif isinstance(graph, str | os.PathLike):
        from mpidec.graphs.files import read_graph

        return read_graph(os.fspath(graph), directed)
    if any(graph is make for make in GRAPHS.parts.values()):
        name = GRAPHS.name_of(graph)
        raise InputError(f"graph must be the name {name!r}, or md.graphs.{name.replace('-', '_')}(n) with brackets")
    if isinstance(graph, nx.Graph) or callable(graph):
        return graph
    if isinstance(graph, list | tuple) and graph and all(isinstance(item, nx.Graph) for item in graph):
        return graph
    if isinstance(graph, list | tuple) and graph and all(np.shape(item) == (2,) for item in graph):
        return (nx.DiGraph if directed else nx.Graph)([tuple(pair) for pair in graph])
    raise InputError(
        "graph must be a networkx graph, a list of them or of edges, a function of the round, a name or a file, "
        f"not {graph!r:.60}"
    )


def _listed_snapshots(graphs: Sequence[nx.Graph]) -> list[Snapshot]:
    """Agent i is node i, or the i-th node to appear if the nodes are not 0 to n - 1."""
    nodes: Sequence[Hashable] = list(dict.fromkeys(node for graph in graphs for node in graph))
    require_integer("the graph's number of nodes", len(nodes), 1, limits.AGENTS)
    if (edges := sum(graph.number_of_edges() for graph in graphs)) > limits.EDGES:
        raise InputError(f"{edges:,} edges are above the limit of {limits.EDGES:,}")
    nodes = range(len(nodes)) if set(nodes) == set(range(len(nodes))) else nodes
    agent_of = {node: i for i, node in enumerate(nodes)}
    snapshots = [Snapshot.of(graph, agent_of) for graph in graphs]
    if apart := _disconnection(snapshots, nodes):
        raise InputError(f"the graph is {apart}" if len(graphs) == 1 else f"even together, the graphs are {apart}")
    return snapshots


def _sampled(
    graph_in: Callable[[int], nx.Graph], agents: int | None
) -> tuple[Callable[[int], Snapshot], list[Snapshot]]:
    """The function as one that gives snapshots, and enough of the first ones to connect all agents."""

    def checked(k: int) -> nx.Graph:
        graph = graph_in(k)
        if not isinstance(graph, nx.Graph):
            raise InputError(f"graph({k}) must return a networkx graph, not {graph!r:.60}")
        for node in graph:
            if not (isinstance(node, Integral) and 0 <= int(node) < (agents or limits.AGENTS)):
                last = f"{agents - 1}" if agents else "n - 1"
                raise InputError(f"graph({k}) has the node {node!r:.40}, but its nodes must be the agents 0 to {last}")
        return graph

    agents = agents or 1 + max(max(checked(k), default=0) for k in range(_FIRST_ROUNDS))
    agent_of: dict[Hashable, int] = {i: i for i in range(agents)}

    def snapshot_in(k: int) -> Snapshot:
        return Snapshot.of(checked(k), agent_of)

    snapshots = [snapshot_in(k) for k in range(_FIRST_ROUNDS)]
    for k, snapshot in reversed(list(enumerate(snapshots))):
        if not np.array_equal(snapshot_in(k).pairs, snapshot.pairs):
            raise InputError(
                f"graph({k}) gave two different graphs. Every rank calls it, and so does a resumed run, so it must "
                "depend on the round alone: seed any randomness with it"
            )
    while apart := _disconnection(snapshots, range(agents)):
        if len(snapshots) >= _MOST_ROUNDS or sum(len(snapshot.pairs) for snapshot in snapshots) > limits.EDGES:
            raise InputError(f"even together, the graphs of the first {len(snapshots):,} rounds are {apart}")
        snapshots += map(snapshot_in, range(len(snapshots), 2 * len(snapshots)))
    return snapshot_in, snapshots


def _disconnection(snapshots: Sequence[Snapshot], nodes: Sequence[Hashable]) -> str | None:
    """In words, how the snapshots together fail to give a path from every agent to every other."""
    directed = any(snapshot.directed for snapshot in snapshots)
    union = nx.empty_graph(len(nodes), nx.DiGraph if directed else nx.Graph)
    for snapshot in snapshots:
        union.add_edges_from(snapshot.pairs.tolist())
        union.add_edges_from(snapshot.pairs[:, ::-1].tolist() if directed and not snapshot.directed else ())
    components = sorted((nx.strongly_connected_components if directed else nx.connected_components)(union), key=min)
    if len(components) == 1:
        return None
    shown = ", ".join(_in_braces(nodes[i] for i in sorted(part)) for part in components[:10])
    state = "not strongly connected, so some agent never hears of another" if directed else "disconnected"
    return f"{state}; its {len(components)} components are {shown}{', ...' * (len(components) > 10)}"


def _in_braces(nodes: Iterable[Hashable]) -> str:
    names = list(map(str, nodes))
    return "{" + ", ".join(names[:12]) + (", ...}" if len(names) > 12 else "}")


def _require_averaging(snapshot: Snapshot) -> None:
    """Without one symmetric W to examine, only weights that plainly average are known to work."""
    edges = snapshot.edges(snapshot.sums)
    if edges.weights.min(initial=1) <= 0 or edges.diagonal(snapshot.agents).min() < 1e-4:
        raise InputError(
            "on a directed graph, or with links that fail, W must be positive on each edge and on its diagonal: "
            "use the default weights"
        )
