"""The default stepsize of a tracking method on a directed or changing graph, found by trial.

The proved steps are thousands of times too short on most graphs, and a step that suits an undirected ring
diverges on a directed one. So the method is run on the real graphs with small quadratics, one for each
coordinate. Only the product of step and curvature matters, so one run with a stepsize of 1 tries all steps.
"""

import numpy as np

from mpidec.agents import Functions, Network
from mpidec.algorithms.decentralized.defaults import assumed_mu, surveyed
from mpidec.algorithms.protocol import Algorithm
from mpidec.exchange.placement import Placement
from mpidec.graphs import GraphSequence
from mpidec.graphs.survey import Survey
from mpidec.objectives import Smooth
from mpidec.transport.base import Transport

#: The steps that are tried, times L. Each is half of the one two places before it.
_STEPS = 2 ** (1 - np.arange(44) / 2)
#: The chances that an agent has its largest curvature in a trial, and not the least.
_STIFF_SHARES = (0.0, 1.0, 0.8, 0.5, 0.5, 0.5, 0.2, 0.2)
_LEAST_ROUNDS, _AGENT_ROUNDS = 200, 500_000


def stepsize_by_trial(unit_method: Algorithm, f: Functions, net: Network) -> float:
    """The step with the best worst-case rate, among those well short of instability.

    ``unit_method`` is the method with a stepsize of 1. Rank 0 makes the trial.
    """
    L, found = f.constants.L, surveyed(net, "rows")
    stiffest, softest = f.constants.each_L / L, assumed_mu(f) / L
    with net.transport.agreed():
        step = _best_step(unit_method, net.graphs, found, stiffest, softest) if net.transport.rank == 0 else None
    return net.transport.announce(step) / L


def _best_step(method: Algorithm, graphs: GraphSequence, found: Survey, stiffest: np.ndarray, softest: float) -> float:
    rounds = max(min(3 * found.rounds, _AGENT_ROUNDS // graphs.agents), _LEAST_ROUNDS)
    rates = _worst_rates(method, graphs, stiffest, softest, rounds)
    # Too short a trial cannot show a slow instability. On a directed graph the limit is half of a directed ring's.
    is_long_enough = found.agreed and rounds >= found.rounds
    limit = 1.0 if is_long_enough else 0.7 * found.gap**1.5 if graphs.directed else found.gap
    # Very short steps make too little progress to measure, which is not instability.
    shortest_unstable = _STEPS[(rates <= 0) & (1e-3 * limit < _STEPS)].min(initial=2 * _STEPS[0])
    margin = 1.9 if graphs.period else 2.7  # the rounds to come of a random graph may be worse than those tried
    safe = np.flatnonzero(min(limit, shortest_unstable / margin) >= _STEPS)
    return float(_STEPS[safe[rates[safe].argmax()]]) if len(safe) else min(limit, _STEPS[-1])


def _worst_rates(
    method: Algorithm, graphs: GraphSequence, stiffest: np.ndarray, softest: float, rounds: int
) -> np.ndarray:
    """For each step, the least rate at which any trial's error fell in the second half of the rounds."""
    n, rng = graphs.agents, np.random.default_rng(0)
    stiff = rng.random((n, len(_STIFF_SHARES))) < _STIFF_SHARES
    curvatures = np.where(stiff, np.maximum(stiffest, softest)[:, np.newaxis], softest)
    products = (_STEPS[:, np.newaxis] * curvatures[:, np.newaxis]).reshape(n, -1)
    x0 = np.tile(1 + rng.standard_normal((n, len(_STIFF_SHARES))), len(_STEPS))
    net = Network(Transport(), Placement(n, 1), x0, graphs)
    f = Functions(net, [Smooth(value=np.sum, grad=row.__mul__) for row in products])
    state, sizes = method.init(net), []
    with np.errstate(all="ignore"):
        for half in (range(rounds // 2), range(rounds // 2, rounds)):
            for net.wire.round in half:  # noqa: B020
                method.step(state, f, net.round)
            sizes.append(np.abs(state.x).max(axis=0))
        # An error that has reached rounding level fell at least this fast.
        rates = np.where(sizes[1] < 1e-12, 27 / rounds, np.log(sizes[0] / sizes[1]) / (rounds - rounds // 2))
    return np.nan_to_num(rates, nan=-np.inf).reshape(len(_STEPS), -1).min(axis=1)
