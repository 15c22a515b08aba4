"""The solution that errors are measured against. Rank 0 finds it, and the others supply gradients."""

import math

import numpy as np

from mpidec.agents import Functions, Network
from mpidec.agents.averaging import Operator, lead
from mpidec.algorithms import LBFGS
from mpidec.algorithms.quasi_newton.line_search import Search
from mpidec.exchange.placement import Placement
from mpidec.objectives import REGULARIZERS, Smooth
from mpidec.objectives.regularizers import Regularizer, apply_prox
from mpidec.runner.nearness import measure_distance
from mpidec.runner.task import Task
from mpidec.support.errors import InputError
from mpidec.support.krylov import norm
from mpidec.transport.base import Transport

_STEPS = 50_000
#: L-BFGS has arrived when x has not moved for more rounds than a line search takes.
_REST = 45
#: The reference must be as near the solution as a run that converges at this tolerance.
_TOL = 1e-10


def reference_solution(transport: Transport, placement: Placement, task: Task) -> np.ndarray:
    """The minimiser in float64, on every rank. Its traffic counts as set-up."""
    with transport.agreed():
        regularizer = None if task.regularizer is None else REGULARIZERS.coerce(task.regularizer)
        net = Network(transport, placement, np.zeros(np.shape(task.x0)[-1]), regularizer=regularizer)
        f = Functions(net, [task.objective_of(agent) for agent in net.local])
    f.use_model_coordinates()
    L = None if LBFGS.takes(regularizer) else f.constants.exact_pooled_L

    def gradient(i: int, x: np.ndarray) -> np.ndarray:
        out = np.empty(net.d)
        f.full_gradient(i, x, out)
        return out

    def solve(mean: Operator) -> np.ndarray | None:
        return _by_lbfgs(mean, f) if L is None else minimise(mean, net.d, 1 / L, regularizer)

    x = lead(net, solve, gradient, float)
    found = transport.announce(x is not None)
    x = np.zeros(net.d) if x is None else x
    transport.broadcast(x)
    # Its steps also become too small to see when one stiff direction has gone, and the others have not.
    found = found and measure_distance(f, x, _TOL, _STEPS // 10, 0.0).near
    with transport.agreed():
        if not found:
            raise InputError(
                "no reference solution was found: the problem may have no minimiser, or be too ill conditioned. "
                "Raise l2"
            )
    return x


def _by_lbfgs(gradient: Operator, pooled: Functions) -> np.ndarray | None:
    """The minimiser to rounding error, or None. No values are sent, so the line search goes by slopes."""
    net = Network(Transport(), Placement(1, 1, "sharded"), np.zeros(pooled.net.d), regularizer=pooled.regularizer)
    f = Functions(net, [Smooth(value=lambda x: 0.0, grad=gradient)])
    method = LBFGS(compressor="none").configure(f, net)
    f.coordinates, state, rounds_at_rest = pooled.coordinates, method.init(net), 0
    Search(noise=math.inf).store(state.search)
    x, before = state.x[0], np.empty(net.d)
    for k in range(_STEPS):
        before[:] = x
        method.step(state, f, k)
        if not norm(x) < 1e150:
            return None
        rounds_at_rest = rounds_at_rest + 1 if norm(x - before) <= 1e-14 * norm(x) else 0
        if rounds_at_rest > _REST:
            return x.copy()
    return None


def minimise(gradient: Operator, d: int, stepsize: float, regularizer: Regularizer | None) -> np.ndarray | None:
    """The same for any regulariser, by accelerated proximal gradient with restarts."""
    x, ahead, streak = np.zeros(d), np.zeros(d), 0
    best, best_at = math.inf, 0
    for k in range(_STEPS):
        new = ahead - stepsize * gradient(ahead)
        if regularizer is not None:
            apply_prox(regularizer, new, stepsize)
        moved = math.sqrt(np.square(new - ahead).sum() / (np.square(new).sum() or 1))
        if not math.isfinite(moved):
            return None
        if moved < best / 2:
            best, best_at = moved, k
        if moved < 2e-16 or (best < 1e-13 and k - best_at > 10 + k // 8):  # rounding error has taken over
            return new
        streak = 0 if ((ahead - new) * (new - x)).sum() > 0 else streak + 1
        x, ahead = new, new + streak / (streak + 3) * (new - x)
    return None
