"""Sums down the columns of dense or sparse rows."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: Dense rows are taken in blocks of this many entries, which stay in cache.
_BLOCK = 2**16


def column_sums(X: "np.ndarray | csr_array", centre: np.ndarray, power: int) -> np.ndarray:
    """Each column's sum of (value - centre) ** power, in float64."""
    if isinstance(X, np.ndarray):
        height = max(_BLOCK // max(len(centre), 1), 1)
        blocks = (((X[start : start + height] - centre) ** power).sum(axis=0) for start in range(0, len(X), height))
        return sum(blocks, np.zeros(len(centre)))
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    if not centre.any():
        return np.bincount(X.indices, X.data.astype(float, copy=False) ** power, len(centre))
    zeros = X.shape[0] - np.bincount(X.indices, minlength=len(centre))
    return np.bincount(X.indices, (X.data - centre[X.indices]) ** power, len(centre)) + zeros * (-centre) ** power
