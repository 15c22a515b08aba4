"""Default parameters of the methods on a graph. They are rules fitted on small convex problems, not theorems."""

import math

import numpy as np

from mpidec.agents import Functions, Network
from mpidec.codecs import RandK, TopK
from mpidec.codecs.base import Codec, Unbiased, contraction, shrinkage
from mpidec.graphs.plan import Stochastic
from mpidec.graphs.survey import Survey, survey
from mpidec.graphs.weights import laplacian_ends
from mpidec.support.errors import InputError

#: Where no larger mu is known, steps on a directed or changing graph are chosen for this condition number.
_ASSUMED_CONDITION = 1000


def assumed_mu(f: Functions) -> float:
    return max(f.constants.mean_mu, f.constants.L / _ASSUMED_CONDITION)


def surveyed(net: Network, stochastic: Stochastic) -> Survey:
    """Rank 0 tries the graphs out, so all ranks have the same numbers."""
    with net.transport.agreed():
        found = survey(net.graphs, stochastic) if net.transport.rank == 0 else None
    return Survey(*net.transport.announce(found))


def dgd_stepsize(f: Functions, net: Network) -> float:
    """Without a spectrum: half of the step up to which no round can expand, and less where mixing is slow."""
    found = surveyed(net, "both")
    return min(found.least_self_weight, 3 * found.gap) / f.constants.L


def push_sum_stepsize(f: Functions, net: Network) -> float:
    """An agent's own step is the stepsize over its weight, so the lightest agent sets the limit."""
    found = surveyed(net, "columns")
    return min(found.least_mass / 2, 3 * found.gap) / f.constants.L


def push_sum_decay(f: Functions, stepsize: float) -> float:
    """The decay at which the step is about 2 / (mu k), so that the error falls as 1/k."""
    return 2 / (stepsize * assumed_mu(f))


def nids_lambda_min(net: Network) -> float:
    """The relaxation that damps the slowest and the fastest mode of the network equally.

    Where curvature is low, a mode with eigenvalue 2w - 1 decays as the roots of r^2 - 2 w r + w.
    """
    if net.regularized:  # only -1 is proved there
        return -0.95
    lowest = np.linspace(-1.5, -1, 11)
    w = (1 + lowest) / 2
    fast, slow = np.sqrt(w * w - w) - w, np.sqrt(np.maximum(1 - (1 - w) / net.mixing.chi, 0))
    return round(float(lowest[np.maximum(fast, slow).argmin()]), 2)


def nids_gains(f: Functions) -> tuple[float, ...]:
    """L / L_i for each agent."""
    return tuple(f.constants.L / f.constants.each_L.clip(1e-6 * f.constants.L))


def nids_coupling(net: Network, gains: np.ndarray) -> float:
    """The c that leaves c A^1/2 (I - W) A^1/2 with the largest eigenvalue of I - W, for A = diag(gains)."""
    mixing = net.mixing
    return mixing.spread / laplacian_ends(net.agents, mixing.edges, mixing.weights, np.sqrt(gains))[1]


def apapc_stepsize(f: Functions, net: Network, mu: float | None) -> float:
    L = f.constants.L
    pooled_mu = max(f.constants.pooled_mu, mu) if mu else f.constants.likely_mu
    if pooled_mu <= 0:
        raise InputError(
            "APAPC needs to know the problem's strong convexity: set l2 above 0, pass Smooth(..., mu=...), or use NIDS"
        )
    return max(1.3 * math.sqrt(L / pooled_mu / net.mixing.chi), 1) / L


def lead_alpha(codec: Codec, net: Network) -> float:
    return 0.35 * shrinkage(codec, net.d)


def lead_gamma(codec: Codec, net: Network) -> float:
    """85% of the largest stable gamma at zero curvature on a complete graph, which is the worst case.

    Uncompressed, that limit is 8/3 over the largest eigenvalue of I - W.
    """
    s = shrinkage(codec, net.d)
    reach = min(2.2 * s**1.6, 0.5 * s / max(1 / s - 1, 1e-9) ** 1.5) if s > 0.35 else s**3
    return reach / (net.mixing.spread or 1)


def lead_stepsize(f: Functions, net: Network, gamma: float) -> float:
    """Where the network is slow, the step that makes its slowest mode as fast as the objective's."""
    L, mu, gap = f.constants.L, f.constants.mean_mu, gamma * net.mixing.gap
    return min(0.9 / L, math.sqrt(gap / (2 * mu * L)) if mu and gap else math.inf)


def choco_reach(codec: Codec, net: Network) -> float:
    """gamma times the largest eigenvalue of I - W."""
    share = codec.kept(net.d) / net.d if isinstance(codec, TopK | RandK) else contraction(codec, net.d)
    return share if isinstance(codec, Unbiased) else min(share, 0.5)
