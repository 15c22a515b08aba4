from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from mpidec.agents import Functions, Network
from mpidec.agents.state import State
from mpidec.algorithms.decentralized.base import Decentralized
from mpidec.graphs.weights import laplacian_ends
from mpidec.kernels import combine
from mpidec.support.errors import InputError


@dataclass(frozen=True)
class NIDS(Decentralized):
    """NIDS, the talk's (6), and its proximal form. The default method.

    ::

        u = x - alpha (g + y)
        m = D(u + x - z)
        y <- y + m / (2 alpha)
        z <- u - m / 2
        x <- prox(z)

    This primal-dual form gives the iterates of (6) from x^1 = (I + W)(x^0 - alpha g)/2, and does not drift.
    It needs W's eigenvalues above -5/3 and alpha < 2/L, whatever the network; the default is 1/L. One
    vector per edge and round.

    Parameters
    ----------
    lambda_min
        If the stepsize and the weights are both left to mpidec, W is relaxed as far as helps on this
        graph: to between -1 and -1.5, or to -0.95 with a regulariser, where only -1 is proved.
    per_agent
        Give agent i the stepsize alpha L / L_i, so that an agent with mild curvature is not held back.
    """

    _: KW_ONLY
    per_agent: bool = False

    lowest_eigenvalue = -5 / 3

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.per_agent, bool):
            raise InputError(f"per_agent must be true or false, not {self.per_agent!r}")

    def configure(self, f: Functions, net: Network) -> Self:
        method = self
        if self.stepsize is None and self.lambda_min is None and not net.mixing.chosen and net.agents > 1:
            method = replace(self, lambda_min=-0.95 if net.regularized else _fastest_relaxation(net.mixing.chi))
        method = method._defaults(stepsize=lambda: 1 / f.constants.L)
        if self.per_agent:
            object.__setattr__(method, "_gains", f.constants.L / f.constants.each_L.clip(1e-6 * f.constants.L))
        return method

    def init(self, net: Network) -> State:
        gain: Any = 1.0
        coupling = 1.0
        if self.per_agent and net.agents > 1:
            gains = getattr(self, "_gains", np.ones(net.agents))
            gain, coupling = gains[net.local.start : net.local.stop], _coupling(net, gains)
        return State(
            x=net.x0(),
            y=net.zeros(),
            z=net.x0() if net.regularized else None,
            m=net.scratch() if net.regularized else None,
            u=net.scratch(),
            gossip=net.gossip(lambda_min=self.lambda_min),
            gain=gain,
            coupling=coupling,
        )

    def step(self, s: State, f: Functions, k: int) -> None:
        x, y, z, u = s.x, s.y, s.z, s.u
        base = self.stepsize_in(k)
        alpha, c = base * s.gain, s.coupling / (2 * base)  # with one stepsize for all, c = 1 / (2 alpha)
        combine(u, (-alpha, f.grad(x, u, True)), (-alpha, y), (1.0, x))
        if z is None:  # without a prox, z = x
            s.gossip.start(u)
            s.gossip.apply(y, c, x, -alpha * c)  # y += c m, and x = u - m / 2
            return
        combine(z, (-1.0, z), (1.0, x), (1.0, u))
        s.gossip.start(z)
        s.gossip.finish(s.m)
        combine(y, (1.0, y), (c, s.m))
        combine(z, (1.0, u), (-alpha * c, s.m))
        x[...] = z
        f.prox(x, alpha)


def _fastest_relaxation(chi: float) -> float:
    """The lambda_min that damps the slowest and the fastest mode of the network equally.

    Where curvature is low, a mode with eigenvalue 2w - 1 decays as the roots of r^2 - 2 w r + w.
    """
    lowest = np.linspace(-1.5, -1, 11)
    w = (1 + lowest) / 2
    fast, slow = np.sqrt(w * w - w) - w, np.sqrt(np.maximum(1 - (1 - w) / chi, 0))
    return round(float(lowest[np.maximum(fast, slow).argmin()]), 2)


def _coupling(net: Network, gains: np.ndarray) -> float:
    """The c that leaves c A^1/2 (I - W) A^1/2 with the largest eigenvalue of I - W, for A = diag(gains)."""
    mixing = net.mixing
    return mixing.spread / laplacian_ends(net.agents, mixing.edges, mixing.weights, np.sqrt(gains))[1]
