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
#: How many times shorter than an unstable step the default is: about half, and less for a graph that never
#: repeats, whose rounds to come may be worse than those tried.
_MARGIN, _RANDOM_MARGIN = 1.9, 2.7
#: An error this small is rounding.
_SOLVED = 1e-12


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
    each_rate = _rates(method, graphs, stiffest, softest, rounds)
    rates, stiff_rates = each_rate.min(axis=1), each_rate[:, _STIFF_SHARES.index(1.0)]
    limit = 1.0 if found.agreed and rounds >= found.rounds else _step_safe_on_a_ring(found.gap, graphs.directed)
    # Very short steps make too little progress to measure, which is not instability.
    shortest_unstable = _STEPS[(rates <= 0) & (1e-3 * limit < _STEPS)].min(initial=2 * _STEPS[0])
    margin = _MARGIN if graphs.period else _RANDOM_MARGIN
    # A step can be stable and yet hardly damped, and so far slower on an easy problem than a shorter one.
    undamped = (_STEPS[stiff_rates.argmax()] < _STEPS) & (stiff_rates < stiff_rates.max() / 8)
    safe = np.flatnonzero((min(limit, shortest_unstable / margin) >= _STEPS) & ~undamped)
    return float(_STEPS[safe[rates[safe].argmax()]]) if len(safe) else min(limit, _STEPS[-1])


def _step_safe_on_a_ring(gap: float, directed: bool) -> float:
    """For a trial too short to show a slow instability. A directed ring with this gap is stable to twice this."""
    return 0.7 * gap**1.5 if directed else gap


def _rates(method: Algorithm, graphs: GraphSequence, stiffest: np.ndarray, softest: float, rounds: int) -> np.ndarray:
    """For each step and each trial, the rate at which the error fell in the second half of the rounds.

    An error can swing with the graph's period, so each half is known by the largest in its own second half.
    """
    n, rng, trials = graphs.agents, np.random.default_rng(0), len(_STIFF_SHARES)
    stiff = rng.random((n, trials)) < _STIFF_SHARES
    curvatures = np.where(stiff, np.maximum(stiffest, softest)[:, np.newaxis], softest)
    pulls = rng.standard_normal((n, trials))
    pulls -= pulls.mean(axis=0)  # the agents want different things, and the solution is still 0
    slopes, offsets = ((_STEPS[:, np.newaxis] * each[:, np.newaxis]).reshape(n, -1) for each in (curvatures, pulls))
    x0 = np.tile(1 + rng.standard_normal((n, trials)), len(_STEPS))
    net = Network(Transport(), Placement(n, 1), x0, graphs)
    f = Functions(net, [_quadratic(slope, offset) for slope, offset in zip(slopes, offsets, strict=True)])
    state, errors = method.init(net), np.zeros((4, net.d))
    with np.errstate(all="ignore"):
        for k in range(rounds):
            net.wire.round, quarter = k, 4 * k // rounds
            method.step(state, f, k)
            if quarter % 2:
                errors[quarter] = np.maximum(errors[quarter], np.abs(state.x).max(axis=0))
        earlier, later = errors[1], errors[3]
        rates = np.where(later < _SOLVED, -np.log(_SOLVED) / rounds, np.log(earlier / later) / (rounds / 2))
    return np.nan_to_num(rates, nan=-np.inf).reshape(len(_STEPS), trials)


def _quadratic(slope: np.ndarray, offset: np.ndarray) -> Smooth:
    """Only its gradient is used."""
    return Smooth(value=np.sum, grad=lambda x: slope * x + offset)
