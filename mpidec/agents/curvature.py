"""The curvature constants that default parameters come from.

Each is worked out when first asked for, by collectives, so all ranks must ask for the same ones in the
same order. An algorithm does that in ``configure``.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from mpidec.support.eigen import extreme_eigenvalues, significant
from mpidec.support.errors import InputError

if TYPE_CHECKING:
    from mpidec.agents.functions import Functions

#: Up to this dimension the mean function's own constants are measured, which sends about a dozen vectors
#: during set-up. Above it the means of the agents' constants stand in, and only scalars travel.
POOLED_DIMENSION = 4096


class Constants:
    """Each f_i is L-smooth and mu-strongly convex. The pooled constants are those of their mean."""

    def __init__(self, f: "Functions") -> None:
        self._f, self._net = f, f.net

    def _collect(self, name: str) -> list[float | None]:
        with self._net.transport.agreed():
            values = [getattr(objective, name, None) for objective in self._f.objectives]
        parts = self._net.transport.collect([None if value is None else float(value) for value in values])
        return [value for part in parts for value in part]

    @cached_property
    def stochastic(self) -> bool:
        """Whether any agent samples its gradient."""
        return any(self._net.transport.collect(any(getattr(f, "sample", None) for f in self._f.objectives)))

    @cached_property
    def _sampling(self) -> np.ndarray:
        return np.array([value or 0.0 for value in self._collect("sampling_L")])

    @cached_property
    def each_L(self) -> np.ndarray:
        """Every agent's L. Here and in the pooled L, mini-batches raise it to the expected smoothness."""
        return self._each_exact_L + self._sampling

    @cached_property
    def _each_exact_L(self) -> np.ndarray:
        values = self._collect("L")
        if None in values:
            raise InputError(
                f"the default stepsize needs L, which agent {values.index(None)} does not give: "
                "pass Smooth(..., L=...), or give the algorithm a stepsize"
            )
        each = np.array(values, float)
        if not 0 < each.max() < math.inf:
            raise InputError(f"no default stepsize follows from L = {each.max():g}: check the data's scale")
        return each

    @cached_property
    def L(self) -> float:
        """The largest L of any agent."""
        return float(self.each_L.max())

    @cached_property
    def _each_mu(self) -> np.ndarray:
        return np.array([value or 0.0 for value in self._collect("mu")])

    @cached_property
    def mu(self) -> float:
        """The smallest mu of any agent; 0 if one does not say."""
        return float(self._each_mu.min())

    def _everywhere(self, name: str) -> bool:
        return all(self._net.transport.collect(all(getattr(f, name, False) for f in self._f.objectives)))

    @cached_property
    def pooled_L(self) -> float:
        """The mean function's L, or a bound on it."""
        return self.exact_pooled_L + float(self._sampling.max()) / self._net.agents

    @cached_property
    def exact_pooled_L(self) -> float:
        mean = significant(float(self._each_exact_L.mean()))
        if self._net.agents == 1 or self._net.d > POOLED_DIMENSION or not self._everywhere("curvature"):
            return mean
        return min(mean, self._pooled_ends(lambda i, v: self._f.objectives[i].curvature(v), False)[1])

    @cached_property
    def coordinate_L(self) -> float:
        """A bound on the mean function's curvature along any one coordinate."""
        net = self._net
        if not self._everywhere("diagonal"):
            return self.pooled_L
        rows = np.zeros((len(net.local), net.d if net.d <= POOLED_DIMENSION else 1))
        for row, f in zip(rows, self._f.objectives, strict=True):
            row[:] = np.resize(f.diagonal(), net.d) if len(row) > 1 else f.diagonal().max()
        largest = net.transport.announce(float(net.average(rows, np.zeros(rows.shape[1]), False).max()))
        return min(self.pooled_L, significant(largest + self._sampling.max() / net.agents))

    @cached_property
    def mean_mu(self) -> float:
        """A bound on the mean function's mu that costs no vector."""
        return significant(float(self._each_mu.mean()))

    @cached_property
    def pooled_mu(self) -> float:
        """The mean function's mu: measured for quadratics, and otherwise bounded by the mean mu."""
        mean = self.mean_mu
        if self._net.d > POOLED_DIMENSION:
            return mean
        if self._everywhere("curvature"):
            if not self._everywhere("quadratic"):
                return mean
            low, high = self._pooled_ends(lambda i, v: self._f.objectives[i].curvature(v), True)
        elif hessian := self._hessian_if_quadratic():
            low, high = self._pooled_ends(hessian, True)
        else:
            return mean
        return max(mean, significant(low, 3)) if low > 1e-9 * high else mean

    @cached_property
    def likely_mu(self) -> float:
        """``pooled_mu``, or where that is 0, as it can be with an intercept, a guess that is no bound."""
        if self.pooled_mu > 0:
            return self.pooled_mu
        guess = significant(float(np.mean([value or 0.0 for value in self._collect("likely_mu")])))
        if guess == 0 or self._net.d > POOLED_DIMENSION or not self._everywhere("curvature"):
            return guess
        # Columns that are far from centred can cancel the intercept, and leave far less curvature than l2.
        low, _ = self._pooled_ends(lambda i, v: self._f.objectives[i].curvature(v), True)
        return min(guess, significant(low, 3)) if low > 0 else guess

    def _hessian_if_quadratic(self) -> Callable[[int, np.ndarray], np.ndarray] | None:
        """Hessian products from differences of gradients, if each gradient is affine along a random line."""
        d, count = self._net.d, len(self._f.objectives)

        def gradient(i: int, x: np.ndarray) -> np.ndarray:
            out = np.empty(d)
            self._f.full_gradient(i, x, out)
            return out

        line, affine = np.random.default_rng(1).standard_normal((d,)), True
        with self._net.transport.agreed():
            origin = [gradient(i, np.zeros(d)) for i in range(count)]
            for i in range(count):
                near, far = gradient(i, line) - origin[i], gradient(i, 3 * line) - origin[i]
                affine &= bool(np.abs(far - 3 * near).max() <= 1e-9 * np.abs(far).max())
        return (lambda i, v: gradient(i, v) - origin[i]) if all(self._net.transport.collect(affine)) else None

    def _pooled_ends(self, product: Callable[[int, np.ndarray], np.ndarray], both: bool) -> list[float]:
        scale = float(self._each_exact_L.max())  # keeps the products within float32's range

        def lanczos(mean_product: Callable[[np.ndarray], np.ndarray]) -> list[float]:
            tolerance = 0.05 if both else 0.03
            low, high = extreme_eigenvalues(mean_product, self._net.d, tolerance=tolerance, steps=600, both=both)
            return [low * scale, significant(high * scale)]

        return self._net.transport.announce(
            self._net.lead(lanczos, lambda i, v: product(i, v) / scale, np.float64 if both else np.float32)
        )
