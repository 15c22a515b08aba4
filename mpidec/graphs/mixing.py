"""The mixing matrix W, kept as one weight for each edge."""

import os
from dataclasses import dataclass, replace
from typing import Any

import networkx as nx
import numpy as np

from mpidec.graphs.topologies import GRAPHS
from mpidec.graphs.weights import WEIGHTS, laplacian_ends
from mpidec.support import limits
from mpidec.support.errors import InputError, require_integer, require_number

#: How far an entry of a given W may be off, which allows for rounding to five decimals.
_ROUNDING = 1e-5
_FILE_SUFFIXES = (".txt", ".csv", ".tsv", ".dat", ".edges", ".edgelist", ".adjlist", ".npy", ".mtx", ".graphml", ".gml")


@dataclass(frozen=True)
class Mixing:
    """W = I - sum over edges of w_ij (e_i - e_j)(e_i - e_j)'. The diagonal is never stored or used.

    ``gap`` and ``spread`` are the smallest non-zero and the largest eigenvalue of I - W. ``chosen`` is
    true when the user named the weights, and false for the default ones.
    """

    agents: int
    edges: np.ndarray
    weights: np.ndarray
    gap: float
    spread: float
    chosen: bool = False

    @property
    def lambda_min(self) -> float:
        """W's smallest eigenvalue."""
        return 1 - self.spread

    @property
    def factor(self) -> float:
        """How much one round of plain averaging shrinks the disagreement, at worst."""
        return max(1 - self.gap, self.spread - 1) if self.agents > 1 else 0.0

    @property
    def chi(self) -> float:
        """The network's condition number."""
        return self.spread / self.gap if self.agents > 1 else 1.0

    def rescaled(self, lambda_min: float | None) -> "Mixing":
        """Every weight scaled by one number, so that W's smallest eigenvalue is ``lambda_min``."""
        if lambda_min is None or self.agents == 1:
            return self
        require_number("1 - lambda_min", 1 - lambda_min, above=True)
        scale = (1 - lambda_min) / self.spread
        return replace(self, weights=self.weights * scale, gap=self.gap * scale, spread=1 - lambda_min)

    def matrix(self) -> Any:
        """W as a SciPy sparse array."""
        from scipy import sparse

        half = sparse.coo_array((self.weights, tuple(self.edges.T)), shape=(self.agents,) * 2)
        return (half + half.T + sparse.diags_array(1 - (half + half.T).sum(axis=1))).tocsr()


def mixing_matrix(
    graph: nx.Graph, weights: str = "metropolis", *, lambda_min: float | None = None, sparse: bool = False
) -> Any:
    """The mixing matrix W of any connected networkx graph.

    Parameters
    ----------
    weights
        ``metropolis``, ``laplacian`` (or ``max-degree``), ``local-degree``, ``best-constant`` or ``fdla``.
    lambda_min
        Scale the weights so that this is the smallest eigenvalue. At or below -1 the matrix is relaxed,
        and only EXTRA and NIDS accept it, down to -5/3.
    sparse
        Return a SciPy sparse array in place of a NumPy array.
    """
    matrix = mixing(graph, weights).rescaled(lambda_min).matrix()
    return matrix if sparse else matrix.toarray()


def mixing(graph: Any = None, weights: Any = None, agents: int | None = None, *, fit: bool = True) -> Mixing:
    """The mixing that a user describes.

    ``graph`` is a networkx graph, a name or a graph file; by default a ring. ``weights`` is a rule,
    a matrix or a matrix file. A graph or matrix that has a size must have ``agents`` nodes, unless
    ``fit`` is false, which makes ``agents`` apply to named graphs alone.
    """
    rule = "metropolis" if weights is None else weights
    given = None if _is_part(rule, WEIGHTS) else _given_matrix(rule)
    if graph is None and given is not None:
        graph = nx.empty_graph(given.shape[0])
        graph.add_edges_from(np.transpose(given.nonzero()).tolist())
    elif graph is None or _is_part(graph, GRAPHS):
        size = given.shape[0] if given is not None and not (fit and agents) else agents
        graph = GRAPHS.build(graph or "ring", size or 1)
    elif isinstance(graph, str | os.PathLike):
        from mpidec.graphs.files import read_graph

        graph = read_graph(os.fspath(graph))
    n, edges = _connected_edges(graph)
    if fit and agents not in (None, n):
        raise InputError(f"the graph has {n} nodes, but there are {agents} agents")
    if given is not None:
        values = _edge_weights(given, n, edges)
    else:
        values = np.asarray(WEIGHTS.build(rule, n, edges), float) if n > 1 else np.empty(0)
    gap, spread = laplacian_ends(n, edges, values)
    if n > 1 and gap < 1e-13:
        raise InputError(f"W must have the eigenvalue 1 once and none above it, but it also has {1 - gap:.6g}")
    return Mixing(n, edges, values, gap, spread, weights is not None)


def _is_part(text: Any, catalogue: Any) -> bool:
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


def _connected_edges(graph: nx.Graph) -> tuple[int, np.ndarray]:
    """Agent i is node i, or the graph's i-th node if the nodes are not 0 to n - 1."""
    if not isinstance(graph, nx.Graph):
        raise InputError(f"graph must be a networkx graph, a name or a file, not {type(graph).__name__}")
    if graph.is_directed():
        raise InputError("the graph is directed, but agents exchange both ways: pass graph.to_undirected()")
    n = len(graph)
    require_integer("the graph's number of nodes", n, 1, limits.AGENTS)
    if not nx.is_connected(graph):
        parts = [_listed(sorted(part, key=_natural)) for part in nx.connected_components(graph)]
        shown = ", ".join(parts[:10]) + (", ..." if len(parts) > 10 else "")
        raise InputError(f"the graph is disconnected; its {len(parts)} components are {shown}")
    index = {node: i for i, node in enumerate(range(n) if set(graph) == set(range(n)) else graph)}
    pairs = np.array([(index[u], index[v]) for u, v in graph.edges() if u != v], np.int64).reshape(-1, 2)
    codes = np.unique(pairs.min(axis=1) * n + pairs.max(axis=1))
    return n, np.column_stack(divmod(codes, n))


def _natural(node: Any) -> tuple[int, str]:
    return len(str(node)), str(node)


def _listed(nodes: list[Any]) -> str:
    return "{" + ", ".join(map(str, nodes[:12])) + (", ...}" if len(nodes) > 12 else "}")


def _given_matrix(weights: Any) -> Any:
    from scipy import sparse

    if isinstance(weights, str | os.PathLike):
        from mpidec.graphs.files import read_matrix

        weights = read_matrix(os.fspath(weights))
    shape = np.shape(weights)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise InputError(f"W must be a square matrix, not of shape {shape}")
    matrix = sparse.csr_array(weights, dtype=float)
    if not np.isfinite(matrix.data).all():
        raise InputError("W holds NaN or infinity")
    skew = abs(matrix - matrix.T).tocoo()
    if skew.nnz and skew.data.max() > 2 * _ROUNDING:
        i, j = skew.row[skew.data.argmax()], skew.col[skew.data.argmax()]
        raise InputError(f"W is not symmetric: W[{i}, {j}] = {matrix[i, j]:g}, W[{j}, {i}] = {matrix[j, i]:g}")
    sums = matrix.sum(axis=1)
    if (off := np.abs(sums - 1) > _ROUNDING * np.diff(matrix.indptr).clip(1)).any():
        raise InputError(f"each row of W must sum to 1, but row {off.argmax()} sums to {sums[off.argmax()]:g}")
    return (matrix + matrix.T) / 2


def _edge_weights(matrix: Any, n: int, edges: np.ndarray) -> np.ndarray:
    if matrix.shape[0] != n:
        raise InputError(f"W has {matrix.shape[0]} rows, but the graph has {n} nodes")
    i, j = matrix.nonzero()
    if (stray := (i < j) & ~np.isin(i.astype(np.int64) * n + j, edges @ [n, 1])).any():
        raise InputError(f"W joins agents {i[stray][0]} and {j[stray][0]}, but the graph has no such edge")
    return np.asarray(matrix[tuple(edges.T)]).ravel() if len(edges) else np.empty(0)
