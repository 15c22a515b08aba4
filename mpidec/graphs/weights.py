"""Rules that weigh a graph's edges: W = I - sum over edges of w_ij (e_i - e_j)(e_i - e_j)'.

A rule takes the number of agents and the (k, 2) edges, and returns the k weights.
"""

import numpy as np

from mpidec.support import limits
from mpidec.support.eigen import extreme_eigenvalues, significant
from mpidec.support.errors import InputError
from mpidec.support.spec import Catalogue

_DENSE_AGENTS = 500


def laplacian_ends(
    n: int, edges: np.ndarray, weights: np.ndarray, scale: np.ndarray | None = None
) -> tuple[float, float]:
    """The smallest and the largest eigenvalue of I - W, apart from the 0 of the constant vector.

    With ``scale``, the matrix is first multiplied by diag(scale) on both sides.
    """
    if n == 1:
        return 0.0, 0.0
    scale = np.ones(n) if scale is None else scale
    (i, j), null = edges.T, 1 / scale / np.sqrt((scale**-2).sum())
    diagonal = np.bincount(edges.ravel(), weights.repeat(2), n) * scale**2
    weights = weights * scale[i] * scale[j]
    inside = diagonal.sum() / (n - 1)  # the null vector's eigenvalue is moved to the mean of the others
    if n <= _DENSE_AGENTS:
        matrix = np.diag(diagonal) + inside * np.outer(null, null)
        matrix[i, j] -= weights
        matrix[j, i] -= weights
        low, high = np.linalg.eigvalsh(matrix)[[0, -1]]
    else:
        from scipy.sparse import coo_array

        half = coo_array((weights, (i, j)), shape=(n, n))
        adjacency = (half + half.T).tocsr()

        def apply(v: np.ndarray) -> np.ndarray:
            return diagonal * v - adjacency @ v + inside * (null * v).sum() * null

        low, high = extreme_eigenvalues(apply, n, tolerance=1e-7, steps=4 * n, both=True)
    return significant(low, 10), significant(high, 12)


def _end_degrees(edges: np.ndarray) -> np.ndarray:
    return np.bincount(edges.ravel(), minlength=1)[edges]


def metropolis(n: int, edges: np.ndarray) -> np.ndarray:
    """1 / (1 + the larger degree of the edge's ends). Valid for every method."""
    return 1 / (1 + _end_degrees(edges).max(axis=1))


def local_degree(n: int, edges: np.ndarray) -> np.ndarray:
    """1 / the larger degree of the edge's ends. W has the eigenvalue -1 on regular bipartite graphs."""
    return 1 / _end_degrees(edges).max(axis=1)


def laplacian(n: int, edges: np.ndarray) -> np.ndarray:
    """I - Laplacian / the largest degree. W has the eigenvalue -1 on regular bipartite graphs."""
    return np.full(len(edges), 1 / _end_degrees(edges).max())


def best_constant(n: int, edges: np.ndarray) -> np.ndarray:
    """The single weight for all edges that averages fastest."""
    ones = np.ones(len(edges))
    return ones * 2 / sum(laplacian_ends(n, edges, ones))


def fdla(n: int, edges: np.ndarray) -> np.ndarray:
    """The weights that average fastest, from a semidefinite program. Some may be negative."""
    if n > limits.FDLA_AGENTS:
        raise InputError(f"{n} agents are above its limit of {limits.FDLA_AGENTS}: use best-constant")
    import cvxpy as cp
    from scipy.sparse import coo_array

    k = len(edges)
    i, j = edges.T
    entries = np.concatenate([i * n + i, j * n + j, i * n + j, j * n + i])
    to_laplacian = coo_array((np.repeat([1.0, 1, -1, -1], k), (entries, np.tile(range(k), 4))), (n * n, k))
    w, rho = cp.Variable(k), cp.Variable()
    deviation = np.eye(n) - 1 / n - cp.reshape(to_laplacian @ w, (n, n), order="C")
    program = cp.Problem(cp.Minimize(rho), [deviation << rho * np.eye(n), deviation >> -rho * np.eye(n)])
    if n <= 32:
        program.solve(solver=cp.CLARABEL, max_threads=1)
    else:  # an interior-point step costs n**6
        program.solve(solver=cp.SCS, eps=1e-6, max_iters=10_000)
    found = [best_constant(n, edges), np.asarray(w.value)]
    return min(found, key=lambda weights: np.abs(1 - np.array(laplacian_ends(n, edges, weights))).max())


WEIGHTS = Catalogue(
    "weight rule",
    {
        "metropolis": metropolis,
        "laplacian": laplacian,
        "max-degree": laplacian,
        "local-degree": local_degree,
        "best-constant": best_constant,
        "fdla": fdla,
    },
)
