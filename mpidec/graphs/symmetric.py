"""The mixing matrix W of a fixed, undirected graph, and its spectrum."""

from dataclasses import dataclass

import numpy as np

from mpidec.graphs.weights import laplacian_ends
from mpidec.support.errors import InputError, require_number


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

    @classmethod
    def of(cls, agents: int, edges: np.ndarray, weights: np.ndarray, chosen: bool) -> "Mixing":
        """The mixing with these weights, which must bring the agents to agree."""
        gap, spread = laplacian_ends(agents, edges, weights)
        if agents > 1 and gap < 1e-13:
            raise InputError(f"W must have the eigenvalue 1 once and none above it, but it also has {1 - gap:.6g}")
        return cls(agents, edges, weights, gap, spread, chosen)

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

    def scale_for(self, lambda_min: float) -> float:
        """The factor on every weight that makes ``lambda_min`` W's smallest eigenvalue."""
        require_number("1 - lambda_min", 1 - lambda_min, above=True)
        return (1 - lambda_min) / self.spread if self.agents > 1 else 1.0
