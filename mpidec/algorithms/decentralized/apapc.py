from dataclasses import KW_ONLY, dataclass
from typing import Self

from mpidec.agents import Functions, Network, State
from mpidec.algorithms.base import AUTO, Method
from mpidec.algorithms.decentralized import defaults
from mpidec.kernels import combine
from mpidec.objectives.smooth import sampler_of
from mpidec.support.errors import InputError


@dataclass(frozen=True)
class APAPC(Method):
    """The accelerated proximal alternating predictor-corrector, for smooth, strongly convex problems.

    ::

        v = p + tau (x - p)
        z = c (x - eta (g(v) - mu v + y)),  with c = 1 / (1 + eta mu)
        m = D(z) / lambda_max(I - W)
        y <- y + m / eta
        p <- v + 2 tau / (2 - tau) (z - c m - x)
        x <- z - c m

    The answer is p. It takes about sqrt(kappa chi) rounds for each digit, where NIDS takes kappa, and
    accepts W at any scale. One vector per edge and round.

    Parameters
    ----------
    stepsize
        eta; by default 1.3 sqrt(kappa / chi) / L, and at least 1/L. Here kappa is L over the strong
        convexity of the *mean* function, which is far smaller than L / mu when each agent has few rows.
        With an intercept, which l2 does not hold, that strong convexity is estimated.
    tau
        By default 1 / (eta L + 1/2), and at most 1.
    mu
        The strong convexity that every agent has; by default the smallest that they state.
    """

    _: KW_ONLY
    tau: float = AUTO
    mu: float = AUTO

    proximal = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("tau", 1)
        self._number("mu", above=False)
        if self.schedule is not None:
            raise InputError("APAPC's stepsize is tied to its momentum, so it takes no schedule")

    def check(self, f: Functions, net: Network) -> None:
        if any(map(sampler_of, f.objectives)):
            raise InputError("APAPC's momentum amplifies the noise of mini-batches: use full gradients, or nids")

    def configure(self, f: Functions, net: Network) -> Self:
        method = self._defaults(stepsize=lambda: defaults.apapc_stepsize(f, net, self.mu), mu=lambda: f.constants.mu)
        return method._defaults(tau=lambda: min(1, 1 / (method.stepsize * f.constants.L + 0.5)))

    def init(self, net: Network) -> State:
        x, p, y = net.x0(), net.x0(), net.zeros()
        scratch = {name: net.scratch() for name in ("v", "z", "m")}
        return State(x=x, p=p, output=p, y=y, gossip=net.gossip(lambda_min=0.0), **scratch)

    def step(self, s: State, f: Functions, k: int) -> None:
        x, p, y, eta, tau, mu = s.x, s.p, s.y, self.stepsize, self.tau, self.mu
        c, momentum = 1 / (1 + eta * mu), 2 * tau / (2 - tau)
        # Differences come first in each sum, since weights that add up to 1 no longer do once they are rounded.
        v = combine(s.v, (tau, x), (-tau, p), (1.0, p))
        z = combine(s.z, (-c * eta, f.borrow_grad(v, s.z)), (-c * eta, y))
        combine(z, (1.0, z), (c * eta * mu, v), (-c * eta * mu, x), (1.0, x))
        s.gossip.start(z)
        m = s.gossip.finish(s.m)
        combine(y, (1.0, y), (1 / eta, m))
        combine(p, (momentum, z), (-momentum, x), (-momentum * c, m), (1.0, v))
        combine(x, (1.0, z), (-c, m))
