"""The solution that errors are measured against, by accelerated proximal gradient with restarts."""

import math
from collections.abc import Callable

import numpy as np

from mpidec.agents import Functions, Network
from mpidec.agents.averaging import lead
from mpidec.exchange.placement import Placement
from mpidec.objectives import REGULARIZERS
from mpidec.objectives.regularizers import Regularizer, apply_prox
from mpidec.runner.nearness import measure_distance
from mpidec.runner.task import Task
from mpidec.support.errors import InputError
from mpidec.transport.base import Transport

_STEPS = 50_000
#: The reference must be as near the solution as a run that converges at this tolerance.
_TOL = 1e-10


def reference_solution(transport: Transport, placement: Placement, task: Task) -> np.ndarray:
    """The minimiser in float64, on every rank. Its traffic counts as set-up."""
    with transport.agreed():
        regularizer = None if task.regularizer is None else REGULARIZERS.coerce(task.regularizer)
        net = Network(transport, placement, np.zeros(np.shape(task.x0)[-1]), regularizer=regularizer)
        f = Functions(net, [task.objective_of(agent) for agent in net.local])
    L = f.constants.exact_pooled_L

    def gradient(i: int, x: np.ndarray) -> np.ndarray:
        out = np.empty(net.d)
        f.full_gradient(i, x, out)
        return out

    x = lead(net, lambda mean: minimise(mean, net.d, 1 / L, regularizer), gradient, float)
    found = transport.announce(x is not None)
    x = np.zeros(net.d) if x is None else x
    transport.broadcast(x)
    # Its steps also become too small to see when one stiff direction has gone, and the others have not.
    found = found and measure_distance(f, x, _TOL, _STEPS // 10, 0.0).near
    with transport.agreed():
        if not found:
            raise InputError(
                f"no reference solution was found in {_STEPS:,} steps: the problem may have no minimiser, "
                "or be too ill conditioned. Raise l2, or standardise the columns"
            )
    return x


def minimise(
    gradient: Callable[[np.ndarray], np.ndarray], d: int, stepsize: float, regularizer: Regularizer | None
) -> np.ndarray | None:
    """The minimiser to rounding error, or None."""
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
