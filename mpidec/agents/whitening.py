"""Undoing the correlation among a few columns.

Where large columns are nearly collinear, as a price, a tax and their sum are, the curvature across them can be
1e-14 of that along them. No method that only scales each column sees so little.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from mpidec.agents.network import Network
from mpidec.objectives.linear import LinearModel

#: Columns are whitened if their curvature is this many times the ridge's, unless there are too many of them.
_HEAVY, _MOST_COLUMNS = 1e7, 128
_ROWS_AT_A_TIME = 2048


class Whitening(NamedTuple):
    """A symmetric matrix for these ``columns``, and its inverse."""

    columns: np.ndarray = np.empty(0, np.int64)
    matrix: np.ndarray = np.empty((0, 0))
    inverse: np.ndarray = np.empty((0, 0))


def whitening_of(
    net: Network, models: Sequence[LinearModel], curvatures: np.ndarray, l2: float, means: np.ndarray, scale: np.ndarray
) -> Whitening:
    """For the centred and scaled columns that have these ``curvatures`` before scaling. All ranks must ask.

    Each agent sends the triangle of a QR factorisation, since a covariance matrix would lose half the digits.
    """
    columns = np.flatnonzero(curvatures > _HEAVY * l2)
    count = len(columns)
    if not 2 <= count <= _MOST_COLUMNS:
        return Whitening()
    means, scale, upper = means[columns], scale[columns], np.triu_indices(count)
    matrices = np.empty((2, count, count))
    with threadpool_limits(1):  # LAPACK's last bits depend on its threads
        mine = np.array([_triangle(model, columns, means, scale)[upper] for model in models]).ravel()
        everyone = net.transport.gather(mine, [agents * len(upper[0]) for agents in net.placement.counts])
        if net.transport.rank == 0:
            triangles = np.zeros((net.agents, count, count))
            triangles[:, *upper] = everyone.reshape(net.agents, -1) / math.sqrt(net.agents)
            stacked = np.concatenate([*triangles, np.diag(math.sqrt(l2) * scale)])
            _, sizes, axes = np.linalg.svd(stacked, full_matrices=False)
            rounding = 100 * np.finfo(float).eps * math.sqrt(count + np.square(means * scale).sum())
            sizes[sizes < rounding] = 1.0  # along these there are many solutions, and nothing to gain
            matrices[:] = (axes.T / sizes) @ axes, (axes.T * sizes) @ axes
    net.transport.broadcast(matrices.reshape(-1))
    return Whitening(columns, *matrices)


def _triangle(model: LinearModel, columns: np.ndarray, means: np.ndarray, scale: np.ndarray) -> np.ndarray:
    triangle = np.zeros((len(columns), len(columns)))
    for start in range(0, model.rows, _ROWS_AT_A_TIME):
        rows = model.X[start : start + _ROWS_AT_A_TIME][:, columns]
        rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
        triangle[:] = np.linalg.qr(np.concatenate([triangle, (rows - means) * scale]), mode="r")
    return math.sqrt(model.weight * model.bend) * triangle
