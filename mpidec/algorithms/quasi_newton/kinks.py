"""What l1 and bounds add to L-BFGS. The objective is smooth between kinks, which are zeros and bounds.

A coordinate on a kink is held there unless the objective falls to one side, and a step stops at the next kink.
That is OWL-QN (Andrew and Gao, 2007), with bounds, but only coordinates on a kink must agree with the gradient.
"""

import math

import numpy as np

from mpidec.agents import Network
from mpidec.kernels import inlined, lean_kernel
from mpidec.objectives.regularizers import Penalty


class Kinks:
    """The regulariser's. Its ridge term is smooth, and is left to the agents' functions."""

    def __init__(self, net: Network) -> None:
        penalty = net.regularizer if isinstance(net.regularizer, Penalty) else Penalty()
        self.l2, self.count = float(penalty.l2), net.d - penalty.free if net.regularized else 0
        lower, upper = (bounds.astype(net.dtype) for bounds in penalty.bounds)
        self._shape = self.count, float(penalty.l1), lower, upper

    def advance(self, x: np.ndarray, t: float, direction: np.ndarray, out: np.ndarray) -> tuple[float, float]:
        """Go from x by t times the direction. Returns the change in the l1 term, and the t of the first kink met."""
        return _advance(*self._shape, x, t, direction, out)

    def steepest(self, x: np.ndarray, g: np.ndarray, scale: np.ndarray, columns: slice, out: np.ndarray) -> None:
        """The subgradient of least norm, from the smooth part's ``g``, in coordinates of this ``scale``."""
        _steepest(*self._shape, x, g, scale, columns.start, columns.stop, out)

    def mute_held(self, x: np.ndarray, step: np.ndarray, change: np.ndarray, columns: slice) -> None:
        """Zero the gradient's ``change`` where x stayed on a kink, so that a pair describes the free coordinates."""
        _mute_held(*self._shape, x, step, change, columns.start, columns.stop)

    def hold(self, x: np.ndarray, slope: np.ndarray, direction: np.ndarray, columns: slice) -> None:
        """Zero the ``direction`` where it would leave a kink uphill."""
        _hold(*self._shape, x, slope, direction, columns.start, columns.stop)


@inlined
def _entry(values: np.ndarray, j: int) -> float:
    return values[j if len(values) > 1 else 0]


@inlined
def _is_on_a_kink(l1: float, lower: np.ndarray, upper: np.ndarray, x: np.ndarray, j: int) -> bool:
    return (l1 > 0 and x[j] == 0) or x[j] <= _entry(lower, j) or x[j] >= _entry(upper, j)


@lean_kernel
def _advance(
    count: int,
    l1: float,
    lower: np.ndarray,
    upper: np.ndarray,
    x: np.ndarray,
    t: float,
    direction: np.ndarray,
    out: np.ndarray,
) -> tuple[float, float]:
    growth, first_kink = 0.0, math.inf
    for j in range(len(x)):
        out[j] = x[j] + t * direction[j]
    for j in range(count):
        free = out[j]
        crossed = l1 > 0 and (x[j] < 0 < free or free < 0 < x[j])
        out[j] = min(max(0.0 if crossed else free, _entry(lower, j)), _entry(upper, j))
        if out[j] != free and out[j] != x[j]:
            first_kink = min(first_kink, (np.float64(out[j]) - x[j]) / direction[j])
        growth += abs(np.float64(out[j])) - abs(x[j])
    return l1 * growth, first_kink


@lean_kernel
def _steepest(
    count: int,
    l1: float,
    lower: np.ndarray,
    upper: np.ndarray,
    x: np.ndarray,
    g: np.ndarray,
    scale: np.ndarray,
    start: int,
    stop: int,
    out: np.ndarray,
) -> None:
    for j in range(start, stop):
        out[j] = g[j]
    for j in range(start, min(stop, count)):
        weight = l1 * scale[j] if len(scale) else l1
        leftwards = -math.inf if x[j] <= _entry(lower, j) else g[j] + (weight if x[j] > 0 else -weight)
        rightwards = math.inf if x[j] >= _entry(upper, j) else g[j] + (-weight if x[j] < 0 else weight)
        out[j] = min(max(0.0, leftwards), rightwards)


@lean_kernel
def _mute_held(
    count: int,
    l1: float,
    lower: np.ndarray,
    upper: np.ndarray,
    x: np.ndarray,
    step: np.ndarray,
    change: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for j in range(start, min(stop, count)):
        if step[j] == 0 and _is_on_a_kink(l1, lower, upper, x, j):
            change[j] = 0


@lean_kernel
def _hold(
    count: int,
    l1: float,
    lower: np.ndarray,
    upper: np.ndarray,
    x: np.ndarray,
    slope: np.ndarray,
    direction: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for j in range(start, min(stop, count)):
        if np.float64(slope[j]) * direction[j] >= 0 and _is_on_a_kink(l1, lower, upper, x, j):
            direction[j] = 0
