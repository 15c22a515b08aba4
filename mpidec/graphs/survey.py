"""How well a directed or changing graph mixes. It has no spectrum to tell, so averaging is tried out on it."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mpidec.graphs.plan import Stochastic
from mpidec.graphs.sequence import GraphSequence
from mpidec.support.eigen import significant

if TYPE_CHECKING:
    from scipy.sparse import csr_array

#: Averaging goes on until the agents' spread has fallen by this factor, or the budget of agent-rounds is spent.
_SHRINKAGE, _BUDGET = 1e-4, 2_000_000
_LEAST_ROUNDS, _MOST_ROUNDS = 64, 30_000


class Survey(NamedTuple):
    #: The share of the agents' disagreement that a round of averaging removes, in the long run.
    gap: float
    #: The rounds that it took them to agree, or that were tried in vain.
    rounds: int
    agreed: bool
    #: The least weight that an agent gave itself.
    least_self_weight: float
    #: The least push-sum weight of an agent, where the mean is 1; in a typical round, if the graph never repeats.
    least_mass: float


def survey(graphs: GraphSequence, stochastic: Stochastic) -> Survey:
    """Run push-sum averaging, which is plain averaging if the rows sum to 1, on a few random vectors.

    A graph that never repeats is tried from a later round, since its first few may be unlike the rest.
    """
    n, plan = graphs.agents, graphs.plan(stochastic)
    matrix_in: Callable[[int], csr_array] = functools.lru_cache(plan.period or 1)(lambda k: plan.edges(k).matrix(n))
    values = np.column_stack([np.ones(n), np.random.default_rng(0).standard_normal((n, 4))])
    first, spread, rounds = np.ptp(values[:, 1:], axis=0).max() or 1.0, math.inf, 0
    least_self_weight, least_masses = 1.0, [1.0]
    for k in range(min(max(_BUDGET // n, _LEAST_ROUNDS), _MOST_ROUNDS)):
        matrix = matrix_in(k % plan.period if plan.period else _LEAST_ROUNDS + k)
        values = matrix @ values
        least_masses.append(values[:, 0].min())
        if not plan.period or k < plan.period:
            least_self_weight = min(least_self_weight, matrix.diagonal().min())
        if spread > _SHRINKAGE:
            spread, rounds = np.ptp(values[:, 1:] / values[:, :1], axis=0).max() / first, k + 1
        elif k >= max(_LEAST_ROUNDS, plan.period or 0):
            break
    gap = 1 - min(max(spread, _SHRINKAGE), 0.99) ** (1 / rounds)
    least_mass = min(least_masses) if plan.period else float(np.median(least_masses))
    numbers = (significant(value, 3) for value in (least_self_weight, least_mass))
    return Survey(significant(gap, 3), rounds, bool(spread <= _SHRINKAGE), *numbers)
