"""The objective f + R close to a point, as a slope and a curvature that allow for R's kinks and walls."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from mpidec.objectives.regularizers import Penalty, Regularizer, apply_prox
from mpidec.support.krylov import norm

Operator = Callable[[np.ndarray], np.ndarray]


class Tangent(Protocol):
    """``residual`` is the steepest slope, which vanishes at a solution, and ``blur`` its rounding error."""

    residual: np.ndarray
    blur: float

    def free(self, v: np.ndarray) -> np.ndarray:
        """The part of ``v`` along which R lets x move."""

    def bend(self, hessian: Operator, v: np.ndarray) -> np.ndarray:
        """The curvature of f + R times ``v``, given f's."""


def tangent(regularizer: Regularizer | None, x: np.ndarray, gradient: np.ndarray) -> Tangent:
    """The model at ``x``, where f has this gradient."""
    if regularizer is None or isinstance(regularizer, Penalty):
        return _OfPenalty(regularizer or Penalty(), x, gradient)
    return _OfProx(regularizer, x, gradient)


class _OfPenalty:
    """In closed form: a coordinate is held at zero or at a bound, or it is free."""

    blur = 0.0

    def __init__(self, penalty: Penalty, x: np.ndarray, gradient: np.ndarray) -> None:
        penalised = np.arange(len(x)) < len(x) - penalty.free
        l1, self._l2 = penalty.l1 * penalised, penalty.l2 * penalised
        lower, upper = penalty.bounds
        slope = gradient + self._l2 * x
        # A float32 iterate lies on a bound only to its own precision.
        at_lower = penalised & ((x <= lower) | (x == lower.astype(np.float32)))
        at_upper = penalised & ((x >= upper) | (x == upper.astype(np.float32)))
        leftwards = np.where(at_lower, -math.inf, slope + np.where(x > 0, l1, -l1))
        rightwards = np.where(at_upper, math.inf, slope + np.where(x < 0, -l1, l1))
        self.residual = np.clip(0.0, leftwards, rightwards)
        self._free = (self.residual != 0) | (leftwards == rightwards)

    def free(self, v: np.ndarray) -> np.ndarray:
        return self._free * v

    def bend(self, hessian: Operator, v: np.ndarray) -> np.ndarray:
        return self.free(hessian(v) + self._l2 * v)


class _OfProx:
    """From differences of a user's proximal map, around a gradient step that is far shorter than x."""

    def __init__(self, regularizer: Regularizer, x: np.ndarray, gradient: np.ndarray) -> None:
        size, pull = norm(x), norm(gradient)
        self._regularizer, self._nudge = regularizer, 1e-7 * (size or 1.0)
        self._stepsize = 100 * self._nudge / (pull or 1.0)
        # The iterate may lie off R's domain by its rounding, which is no slope.
        settled = apply_prox(regularizer, x.copy(), 1e-9 * self._stepsize)
        self._z = settled - self._stepsize * gradient
        self.residual = (settled - apply_prox(regularizer, self._z.copy(), self._stepsize)) / self._stepsize
        self.blur = 1e-9 * pull

    def free(self, v: np.ndarray) -> np.ndarray:
        h = self._nudge / (norm(v) or 1.0)
        ahead, behind = (apply_prox(self._regularizer, self._z + s * v, self._stepsize) for s in (h, -h))
        return (ahead - behind) / (2 * h)

    def bend(self, hessian: Operator, v: np.ndarray) -> np.ndarray:
        along = self.free(v)
        return self.free(hessian(along)) + (v - along) / self._stepsize
