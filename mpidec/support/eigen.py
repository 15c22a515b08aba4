"""The two ends of a symmetric operator's spectrum.

Default parameters come from these numbers, so they must not depend on how many threads BLAS has. That is
why this is a plain Lanczos recurrence with NumPy's own sums, and not ARPACK.
"""

from collections.abc import Callable

import numpy as np


def significant(value: float, digits: int = 6) -> float:
    """``value`` rounded, so that noise in its last bits cannot reach the iterates."""
    return float(f"{value:.{digits}g}")


def extreme_eigenvalues(
    apply: Callable[[np.ndarray], np.ndarray], d: int, *, tolerance: float, steps: int, both: bool = False
) -> tuple[float, float]:
    """The smallest and the largest eigenvalue of ``apply``, a symmetric operator on ``d`` coordinates.

    It stops once the largest, or ``both``, move by less than ``tolerance`` of themselves. The largest is
    padded by its last move, so that it errs upwards. The smallest errs upwards too, and is not padded.
    """
    from scipy.linalg import eigvalsh_tridiagonal

    v = np.random.default_rng(0).standard_normal(d)
    v /= np.sqrt((v * v).sum())
    before, beta = np.zeros(d), 0.0
    diagonal: list[float] = []
    off_diagonal: list[float] = []
    ends, check = np.full(2, np.inf), 4
    while True:
        w = apply(v) - beta * before
        diagonal.append(float((w * v).sum()))
        w -= diagonal[-1] * v
        beta, k = float(np.sqrt((w * w).sum())), len(diagonal)
        if not np.isfinite(beta):
            return np.inf, np.inf
        exhausted = beta <= 1e-12 * abs(diagonal[0])
        if exhausted or k >= min(check, steps):
            tridiagonal = np.array(diagonal), np.array(off_diagonal)
            now = np.concatenate(
                [eigvalsh_tridiagonal(*tridiagonal, select="i", select_range=(i, i)) for i in (0, k - 1)]
            )
            moved, ends, check = np.abs(now - ends), now, k + max(k // 2, 3)
            settled = moved <= tolerance * np.maximum(np.abs(ends), 1e-10 * abs(ends[1]))
            if exhausted or k >= steps or (settled.all() if both else settled[1]):
                return float(ends[0]), float(ends[1] + (0 if exhausted else moved[1]))
        off_diagonal.append(beta)
        before, v = v, w / beta
