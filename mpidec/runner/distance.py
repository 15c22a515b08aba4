"""How far a point is from the solution.

A small gradient does not say: once one stiff direction has gone, the gradient can be tiny with x far off in
all the others. The distance is the gradient over the curvature, and the curvature comes from the cheapest of
three sources that settles the question:

1. the strong convexity that the agents state;
2. the one that each agent measures on its own function, which sends no vector;
3. a Newton step on the mean function, by conjugate gradients, which sends two vectors an iteration.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mpidec.agents import Functions
from mpidec.objectives.linear import LinearModel
from mpidec.objectives.tangent import Tangent, tangent
from mpidec.record import sketch

Operator = Callable[[np.ndarray], np.ndarray]

_EPSILON = float(np.finfo(float).eps)
#: Vectors cost a compressed method dozens of rounds each, so it goes on if a bound misses by less than this.
_NEAR_MISS = 4
_LEAST_NEWTON_ITERATIONS = 1000


class Distance(NamedTuple):
    """An estimate of |x - x*|, and the most that counts as near. A far x has only a lower bound, or infinity."""

    estimate: float
    allowed: float

    @property
    def near(self) -> bool:
        return self.estimate <= self.allowed


def measure_distance(f: Functions, x: np.ndarray, tol: float, rounds: int, largest_size: float) -> Distance:
    """The distance of ``x`` from the solution, on every rank. The run's ``rounds`` so far limit the effort.

    ``largest_size`` is the largest norm of an iterate so far. It gives the unit where the solution is zero.
    """
    net = f.net
    accuracy = 0.4 * math.sqrt(tol)
    near = _Surroundings(f, x.astype(float), accuracy)
    size = _norm(near.x)
    allowed = accuracy * min(size, _typical_norm(np.where(near.x == 0, min(1.0, size), np.abs(near.x))))

    slope = near.slope()
    mu = near.stated_convexity()
    if slope > allowed * mu and allowed:
        mu = max(mu, near.measured_convexity(needed=slope / allowed / _NEAR_MISS, steps=30 + rounds // 4))
    if slope <= allowed * mu * (_NEAR_MISS if net.compressed else 1):
        return Distance(slope / mu if slope else 0.0, allowed)

    newton = _Newton(near, accuracy, mu, largest_size)
    found = net.lead(lambda mean: newton.distance(mean, _LEAST_NEWTON_ITERATIONS + rounds), near.product, float)
    return Distance(*net.transport.announce(found))


def _norm(v: np.ndarray) -> float:
    """Not BLAS's, whose last bits depend on its threads."""
    return math.sqrt(np.square(v).sum())


def _typical_norm(magnitudes: np.ndarray) -> float:
    """The norm, or what the median entry suggests if that is less: a huge intercept must not excuse the slopes."""
    if not len(magnitudes):
        return 0.0
    median = float(np.quantile(magnitudes, 0.5, method="lower"))
    return min(_norm(magnitudes), 1.5 * math.sqrt(len(magnitudes)) * median)


class _Surroundings:
    """The agents' functions around x, in float64. All ranks make the same calls, but for ``product``."""

    def __init__(self, f: Functions, x: np.ndarray, accuracy: float) -> None:
        self.f, self.net, self.x = f, f.net, x
        self.random = np.random.default_rng(0).standard_normal(len(x))
        #: Curvature is taken over the distance that is in question.
        self._reach = accuracy * (_norm(x) or 1.0)
        self._agents = range(len(f.objectives))
        self._gradients = self._rows([f.precise_gradient(i, x) for i in self._agents], len(x))
        #: The root mean square of the agents' gradients, which may cancel in their mean.
        self.pull = math.sqrt(self._mean_of([_norm(g) ** 2 for g in self._gradients]))
        self._tangent: Tangent | None = None

    @staticmethod
    def _rows(vectors: list[np.ndarray], width: int) -> np.ndarray:
        return np.array(vectors, float).reshape(-1, width)

    def _mean_of(self, values: list[float]) -> float:
        return float(np.mean([value for rank in self.net.transport.collect(values) for value in rank]))

    def _mean_on_rank_zero(self, rows: np.ndarray) -> np.ndarray:
        return self.net.average(rows, np.zeros(rows.shape[1]), everywhere=False)

    def tangent(self) -> Tangent:
        """The objective's first-order model. It is right on rank 0 alone."""
        if self._tangent is None:
            self._tangent = tangent(self.net.regularizer, self.x, self._mean_on_rank_zero(self._gradients))
        return self._tangent

    def slope(self) -> float:
        """A bound on the objective's steepest slope. Without a regulariser a sketch gives it, and no vector is sent."""
        width = sketch.width(len(self.x))
        if self.net.regularized or width == len(self.x):
            slope = _norm(self.tangent().residual) + self.tangent().blur
        else:
            sketches = self._rows([sketch.sketch(g, np.zeros(width)) for g in self._gradients], width)
            slope = sketch.CAUTION * _norm(self._mean_on_rank_zero(sketches))
        return float(self.net.transport.announce(slope + _EPSILON * self.pull))

    def stated_convexity(self) -> float:
        """A built-in model's own ``mu`` errs upwards, which suits stepsizes but not this; its ridge is certain."""
        return self._mean_of(
            [
                objective.l2 * (not objective.intercept)
                if isinstance(objective, LinearModel)
                else float(getattr(objective, "mu", None) or 0)  # an optional member of any objective
                for objective in self.f.objectives
            ]
        )

    def measured_convexity(self, needed: float, steps: int) -> float:
        """The mean of the agents' least curvatures, which bounds the mean function's; or 0 if one is in doubt."""
        least: list[float] = []
        for i in self._agents:
            least.append(_least_eigenvalue(lambda v, i=i: self.product(i, v), self.random, needed, steps))  # type: ignore[misc]
            if least[-1] < 0:
                break
        return max(self._mean_of(least), 0.0)

    def product(self, i: int, v: np.ndarray) -> np.ndarray:
        """The i-th local agent's Hessian times ``v``, by a central difference that stays where f_i is defined."""
        h = self._reach / (_norm(v) or 1.0)
        for _ in range(4):
            ahead, behind = self.f.precise_gradient(i, self.x + h * v), self.f.precise_gradient(i, self.x - h * v)
            if np.isfinite(product := (ahead - behind) / (2 * h)).all():
                break
            h /= 100
        return product

    def rounding_noise(self) -> np.ndarray:
        """On rank 0, a sample of the mean gradient's rounding error: all that a fourth difference leaves."""
        grid = 2 * np.spacing(np.abs(self.x))
        nudge = np.round(1e-6 * self.random * self.x / grid) * grid
        noise = 6 * self._gradients
        for i, (steps, weight) in itertools.product(self._agents, [(-2, 1), (-1, -4), (1, -4), (2, 1)]):
            noise[i] += weight * self.f.precise_gradient(i, self.x + steps * nudge)
        return np.nan_to_num(self._mean_on_rank_zero(noise), posinf=0, neginf=0) / math.sqrt(70)


class _Newton:
    """The Newton step from x. Its length grows with each iteration, so a far x is found out early."""

    def __init__(self, near: _Surroundings, accuracy: float, mu: float, largest_size: float) -> None:
        self._near, self._accuracy, self._mu, self._largest_size = near, accuracy, mu, largest_size
        self._tangent = near.tangent()
        noise = 4 * _norm(near.rounding_noise())
        slope = _norm(self._tangent.residual)
        if near.net.dtype == np.float32:  # a function that itself rounds to float32 must not hide a slope in that
            noise = min(noise, 1e-6 * slope)
        #: A slope below this is rounding error. A singular problem has some along its flat directions.
        self._floor = noise + 2 * _EPSILON * near.pull + self._tangent.blur + 1e-13 * slope

    def distance(self, mean_product: Operator, steps: int) -> Distance:
        """On rank 0."""
        x, model = self._near.x, self._tangent
        far = Distance(math.inf, self._accuracy * _norm(x))
        # With no slope at all, any direction shows how much distance the rounding error may hide.
        probe = -model.residual if model.residual.any() else self._floor * model.free(self._near.random)
        if not probe.any():
            return Distance(0.0, far.allowed)
        curvature = math.inf
        for state in itertools.islice(_conjugate_gradients(lambda v: model.bend(mean_product, v), probe), steps):
            curvature = min(curvature, state.curvature)
            unit = min(1.0, max(self._largest_size, self._near.pull / curvature))
            found = self._judged(state.solution, self._floor / curvature, unit)
            if found.estimate > self._accuracy * max(_norm(x), unit) or state.residual <= self._floor:
                return found
            if self._mu:
                bounded = self._judged(state.solution, (state.residual + self._floor) / self._mu, unit)
                if bounded.near and state.residual <= 1e-2 * self._mu * _norm(state.solution):
                    return bounded
        flat_minimum = _norm(model.residual) <= self._floor and self._floor <= 1e-6 * self._accuracy
        return Distance(0.0, far.allowed) if flat_minimum else far

    def _judged(self, step: np.ndarray, doubt: float, unit: float) -> Distance:
        """A coordinate that cannot be told from zero has no size of its own, and counts as one ``unit``."""
        length, solution = _norm(step), self._near.x + step
        magnitudes = np.abs(solution[(solution != 0) | (step != 0)])
        zero = magnitudes <= 1e-2 * length + doubt
        if zero.all():
            return Distance(length + doubt, self._accuracy * unit)
        size = min(_norm(solution), _typical_norm(np.where(zero, unit, magnitudes)))
        return Distance(length + doubt, self._accuracy * size)


class _Iterate(NamedTuple):
    solution: np.ndarray
    residual: float
    #: The operator's curvature along the last direction.
    curvature: float
    #: The step's length, and the next direction's share of this one.
    alpha: float
    beta: float


def _conjugate_gradients(apply: Operator, b: np.ndarray) -> Iterator[_Iterate]:
    """The iterates for ``apply(z) = b``. They end at a direction that has no positive curvature."""
    z, r, p, square = np.zeros_like(b), b, b, _norm(b) ** 2
    while square:
        product = apply(p)
        bend = float((p * product).sum())
        if not 0 < bend < math.inf:
            return
        alpha = square / bend
        z, r = z + alpha * p, r - alpha * product
        beta = _norm(r) ** 2 / square
        square *= beta
        yield _Iterate(z, math.sqrt(square), bend / _norm(p) ** 2, alpha, beta)
        p = r + beta * p


def _least_eigenvalue(apply: Operator, random: np.ndarray, needed: float, steps: int) -> float:
    """The smallest eigenvalue, or minus infinity if it is below ``needed`` or not found in ``steps``.

    Each eigenvector has a share of about 1 in a Gaussian vector. So once conjugate gradients have solved for
    that vector to 1e-3, none is left out of their tridiagonal matrix, but for one chance in a thousand.
    """
    from scipy.linalg import eigvalsh_tridiagonal

    diagonal: list[float] = []
    beside: list[float] = []
    carried = 0.0
    for state in itertools.islice(_conjugate_gradients(apply, random), steps):
        if state.curvature < needed:
            break
        diagonal.append(1 / state.alpha + carried)
        if state.residual < 1e-3:
            return float(eigvalsh_tridiagonal(np.array(diagonal), np.array(beside), "i", (0, 0))[0])
        beside.append(math.sqrt(state.beta) / state.alpha)
        carried = state.beta / state.alpha
    return -math.inf
