"""Default parameters of the master/worker methods. They are rules fitted on small convex problems, not theorems.

``width`` is the length of the vectors that the codec acts on.
"""

import math

from mpidec.agents import Functions, Network
from mpidec.codecs import Codec, TopK
from mpidec.codecs.base import Unbiased, contraction, shrinkage, variance_of

#: The known mu is often far below the true one, and too much momentum is slow.
_MOST_MOMENTUM = 0.9


def qsgd_stepsize(f: Functions, net: Network, codec: Codec, width: int) -> float:
    known = f.constants
    return min(0.1 / known.pooled_L, 0.2 / (known.pooled_L + variance_of(codec, width) * known.L / net.agents))


def error_feedback_stepsize(f: Functions, codec: Codec, width: int) -> float:
    return min(0.1, contraction(codec, width) / 2) / f.constants.pooled_L


def ef21_stepsize(f: Functions, codec: Codec, width: int) -> float:
    return min(0.25, contraction(codec, width)) / f.constants.pooled_L


def diana_stepsize(f: Functions, net: Network, codec: Codec, width: int) -> float:
    return 1 / (f.constants.pooled_L * (1 + _uplink_noise(f, net, variance_of(codec, width))))


def _uplink_noise(f: Functions, net: Network, C: float) -> float:
    """The theorem's 2C/n, raised where the workers' functions curve more than their mean does."""
    return 2 * C / net.agents * max(float(f.constants.each_L.mean()) / f.constants.pooled_L, 1)


def dore_alpha(codec: Codec, width: int) -> float:
    return shrinkage(codec, width) / 2 if isinstance(codec, Unbiased) else 1


def dore_step(f: Functions, net: Network, codec: Codec, width: int, momentum: float) -> float:
    """beta gamma.

    An unbiased codec's errors are uncorrelated between coordinates, so they meet only the Hessian's
    diagonal, which is often far below L. With no such knowledge this is near the theorem's step.
    """
    known = f.constants
    if not isinstance(codec, Unbiased):
        delta = contraction(codec, width)
        share = min(1, 4 * delta if isinstance(codec, TopK) else delta)
        return (1 - momentum) * share * (delta / 2 if known.stochastic else 1) / known.pooled_L
    C = codec.variance(width)
    noise = C + (1 + C) * _uplink_noise(f, net, C)
    boldness = 1 - momentum if known.stochastic else 1.0 if momentum else 1.6
    return boldness / (known.pooled_L + known.coordinate_L * noise / (1 - momentum))


def dore_momentum(f: Functions, net: Network, codec: Codec, width: int) -> float:
    """Nesterov's rule, at the step that this momentum allows."""
    if not isinstance(codec, Unbiased) or f.constants.stochastic:
        return 0.0
    # Where the prox holds a coordinate still, the curvature is 1 / gamma, and meets all the noise.
    most = min(_MOST_MOMENTUM, 1 - 3 * (1 - shrinkage(codec, width)) * net.regularized)
    momentum = 0.0
    for _ in range(20):
        root = math.sqrt(dore_step(f, net, codec, width, momentum or 1e-9) * f.constants.mean_mu)
        momentum = max(min((1 - root) / (1 + root), most), 0.0)
    return round(momentum, 3)
