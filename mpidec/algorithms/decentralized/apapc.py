import math
from dataclasses import KW_ONLY, dataclass
from typing import Self

from mpidec.agents import Functions, Network
from mpidec.agents.state import State
from mpidec.algorithms.base import Method
from mpidec.kernels import combine
from mpidec.support.errors import InputError


@dataclass(frozen=True)
class APAPC(Method):
    """The accelerated proximal alternating predictor-corrector, for smooth, strongly convex problems.

    ::

        v = tau x + (1 - tau) p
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
    tau: float = None  # type: ignore[assignment]
    mu: float = None  # type: ignore[assignment]

    proximal = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("tau", 1)
        self._number("mu", above=False)
        if self.schedule is not None:
            raise InputError("APAPC's stepsize is tied to its momentum, so it takes no schedule")

    def check(self, f: Functions, net: Network) -> None:
        if any(getattr(objective, "sample", None) for objective in f.objectives):
            raise InputError("APAPC's momentum amplifies the noise of mini-batches: use full gradients, or nids")

    def configure(self, f: Functions, net: Network) -> Self:
        def stepsize() -> float:
            L = f.constants.L
            pooled_mu = max(f.constants.pooled_mu, self.mu) if self.mu else f.constants.likely_mu
            if pooled_mu <= 0:
                raise InputError(
                    "APAPC needs to know the problem's strong convexity: set l2 above 0, "
                    "pass Smooth(..., mu=...), or use NIDS"
                )
            return max(1.3 * math.sqrt(L / pooled_mu / net.mixing.chi), 1) / L

        method = self._defaults(stepsize=stepsize, mu=lambda: f.constants.mu)
        return method._defaults(tau=lambda: min(1, 1 / (method.stepsize * f.constants.L + 0.5)))

    def init(self, net: Network) -> State:
        p = net.x0()
        return State(
            x=net.x0(),
            p=p,
            output=p,
            y=net.zeros(),
            v=net.scratch(),
            z=net.scratch(),
            m=net.scratch(),
            gossip=net.gossip(lambda_min=0.0),
        )

    def step(self, s: State, f: Functions, k: int) -> None:
        eta, tau, mu = self.stepsize, self.tau, self.mu
        c, momentum = 1 / (1 + eta * mu), 2 * tau / (2 - tau)
        # Each line adds small differences to a vector, since weights that sum to 1 do not once rounded.
        combine(s.v, (1.0, s.x), (-1.0, s.p))
        combine(s.p, (1.0, s.p), (tau, s.v))  # p holds v until the last line
        f.grad(s.p, s.m)
        combine(s.v, (-c * eta * mu * (1 - tau), s.v), (-c * eta, s.m), (-c * eta, s.y))  # z - x
        combine(s.z, (1.0, s.x), (1.0, s.v))
        s.gossip.start(s.z)
        s.gossip.finish(s.m)
        combine(s.y, (1.0, s.y), (1 / eta, s.m))
        combine(s.x, (1.0, s.z), (-c, s.m))
        combine(s.p, (1.0, s.p), (momentum, s.v), (-momentum * c, s.m))
