"""A mixing matrix that the user gives. Only its off-diagonal entries are kept, so rounding costs no accuracy."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from mpidec.graphs.plan import Stochastic
from mpidec.graphs.snapshot import Snapshot
from mpidec.support.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray

#: How far an entry may be off, which allows for rounding to five decimals.
_ROUNDING = 1e-5


def given_matrix(weights: "ArrayLike | sparray | str | os.PathLike[str]") -> "csr_array":
    """A square matrix of numbers, from an array or a file."""
    from scipy.sparse import csr_array

    if isinstance(weights, str | os.PathLike):
        from mpidec.graphs.files import read_matrix

        weights = read_matrix(os.fspath(weights))
    shape = np.shape(weights)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise InputError(f"W must be a square matrix, not of shape {shape}")
    matrix = csr_array(weights, dtype=float)
    if not np.isfinite(matrix.data).all():
        raise InputError("W holds NaN or infinity")
    return matrix


def weighted_by(matrix: "csr_array", graph: Snapshot) -> Snapshot:
    """The graph with the matrix's weights, where entry (i, j) belongs to the edge from j to i."""
    n = graph.agents
    if matrix.shape[0] != n:
        raise InputError(f"W has {matrix.shape[0]} rows, but the graph has {n} nodes")
    if not graph.directed:
        matrix = _symmetric(matrix)
    sums = _unit_sums(matrix, graph.directed)
    receivers, senders = matrix.nonzero()
    in_question = senders != receivers if graph.directed else senders < receivers
    if (stray := in_question & ~np.isin(senders.astype(np.int64) * n + receivers, graph.pairs @ [n, 1])).any():
        j, i = senders[stray][0], receivers[stray][0]
        joins = f"W[{i}, {j}] has agent {j} send to agent {i}" if graph.directed else f"W joins agents {j} and {i}"
        raise InputError(f"{joins}, but the graph has no such edge")
    weights = np.asarray(matrix[graph.pairs[:, 1], graph.pairs[:, 0]]).ravel() if len(graph.pairs) else np.empty(0)
    return replace(graph, weights=weights, sums=sums)


def _symmetric(matrix: "csr_array") -> "csr_array":
    skew = abs(matrix - matrix.T).tocoo()
    if skew.nnz and skew.data.max() > 2 * _ROUNDING:
        i, j = skew.row[skew.data.argmax()], skew.col[skew.data.argmax()]
        raise InputError(
            f"W is not symmetric: W[{i}, {j}] = {matrix[i, j]:g}, W[{j}, {i}] = {matrix[j, i]:g}. "
            "If that is meant, give a directed graph, or --directed"
        )
    return (matrix + matrix.T) / 2


def _unit_sums(matrix: "csr_array", directed: bool) -> Stochastic:
    rows_off, columns_off = (
        np.abs(matrix.sum(axis=axis) - 1) > _ROUNDING * (matrix != 0).sum(axis=axis).clip(1) for axis in (1, 0)
    )
    if rows_off.any() and columns_off.any():
        row, column = rows_off.argmax(), columns_off.argmax()
        wrong_row = f"row {row} sums to {matrix.sum(axis=1)[row]:g}"
        if not directed:
            raise InputError(f"each row of W must sum to 1, but {wrong_row}")
        wrong_column = f"column {column} to {matrix.sum(axis=0)[column]:g}"
        raise InputError(f"each row of W, or each column, must sum to 1, but {wrong_row} and {wrong_column}")
    return "rows" if columns_off.any() else "columns" if rows_off.any() else "both"
