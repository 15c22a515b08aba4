import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from mpidec.agents import Functions, Network
from mpidec.agents.state import State
from mpidec.algorithms.base import Method
from mpidec.algorithms.decentralized.base import compressed_gossip
from mpidec.codecs import QSGD
from mpidec.codecs.base import shrinkage
from mpidec.kernels import combine


@dataclass(frozen=True)
class LEAD(Method):
    """LEAD and Prox-LEAD: NIDS on compressed differences. It reaches the exact solution.

    ::

        z = x - eta (g + y)
        q = Q(z - h)
        m = gamma D(h + q)
        h <- h + alpha q
        y <- y + m / (2 eta)
        x <- prox(z - m / 2)

    Each agent keeps a copy of each neighbour's h; a running sum of them would drift. One compressed vector
    per edge and round.

    Parameters
    ----------
    stepsize
        eta; by default 0.9/L, and less where the network is the bottleneck.
    compressor
        An unbiased codec. The default, ``qsgd:levels=3``, needs the fewest bytes over most problems.
    alpha, gamma
        By default from the codec's variance and W's spectrum.
    """

    _: KW_ONLY
    compressor: Any = QSGD(levels=3)
    alpha: float = None  # type: ignore[assignment]
    gamma: float = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("alpha", 1)
        self._number("gamma")

    def check(self, f: Functions, net: Network) -> None:
        self._require_unbiased(self.compressor, "CHOCO")

    def configure(self, f: Functions, net: Network) -> Self:
        s = shrinkage(self.compressor, net.d)
        # Fitted to 85% of the largest stable gamma lambda_max(I - W) at zero curvature on a complete graph,
        # which is the worst case. Uncompressed, that limit is 8/3.
        reach = min(2.2 * s**1.6, 0.5 * s / max(1 / s - 1, 1e-9) ** 1.5) if s > 0.35 else s**3
        method = self._defaults(alpha=lambda: 0.35 * s, gamma=lambda: reach / (net.mixing.spread or 1))

        def stepsize() -> float:
            """Where the network is slow, the step that makes its slowest mode as fast as the objective's."""
            L, mu, gap = f.constants.L, f.constants.mean_mu, method.gamma * net.mixing.gap
            return min(0.9 / L, math.sqrt(gap / (2 * mu * L)) if mu and gap else math.inf)

        return method._defaults(stepsize=stepsize)

    def init(self, net: Network) -> State:
        return State(x=net.x0(), y=net.zeros(), **compressed_gossip(net, self.compressor))

    def step(self, s: State, f: Functions, k: int) -> None:
        eta = self.stepsize_in(k)
        f.grad(s.x, s.m)
        combine(s.x, (1.0, s.x), (-eta, s.m), (-eta, s.y))  # x holds z
        combine(s.own_q, (1.0, s.x), (-1.0, s.own_h))
        s.gossip.share(s.q)
        combine(s.h, (1.0, s.h), (self.alpha, s.q))
        combine(s.q, (1 - self.alpha, s.q), (1.0, s.h))  # the old h + q
        s.gossip.difference(s.q, s.m)
        combine(s.y, (1.0, s.y), (self.gamma / (2 * eta), s.m))
        combine(s.x, (1.0, s.x), (-self.gamma / 2, s.m))
        f.prox(s.x, eta)
