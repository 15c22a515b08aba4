from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

from mpidec.agents import Functions, Network
from mpidec.agents.state import State
from mpidec.algorithms.base import Method
from mpidec.algorithms.decentralized.base import compressed_gossip
from mpidec.codecs import Ternary
from mpidec.codecs.base import contraction, shrinkage
from mpidec.kernels import combine


@dataclass(frozen=True)
class CHOCO(Method):
    """CHOCO-SGD: gradient steps and compressed gossip.

    ::

        z = x - eta g
        h <- h + Q(z - h)
        x <- z - gamma D(h)

    An unbiased Q is shrunk by 1 / (1 + C) to make it contractive. With a fixed step the method stops at
    the solution of x = (I - gamma (I - W))(x - eta g), which is not the minimiser. One compressed vector
    per edge and round.

    Parameters
    ----------
    stepsize
        eta; by default 0.5/L times gamma lambda_max(I - W), since the bias grows with eta / gamma.
    gamma
        By default from the codec's contraction and W's spectrum.
    """

    _: KW_ONLY
    compressor: Any = Ternary()
    gamma: float = None  # type: ignore[assignment]

    proximal = False
    exact = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("gamma")

    def configure(self, f: Functions, net: Network) -> Self:
        codec, spread = self.compressor, net.mixing.spread or 1
        safe = codec.kept(net.d) / net.d if hasattr(codec, "kept") else contraction(codec, net.d)
        safe = safe if hasattr(codec, "variance") else min(safe, 0.5)
        return self._defaults(stepsize=lambda: 0.5 * safe / f.constants.L, gamma=lambda: safe / spread)

    def init(self, net: Network) -> State:
        return State(x=net.x0(), shrink=shrinkage(self.compressor, net.d), **compressed_gossip(net, self.compressor))

    def step(self, s: State, f: Functions, k: int) -> None:
        f.grad(s.x, s.m)
        combine(s.x, (1.0, s.x), (-self.stepsize_in(k), s.m))  # x holds z
        combine(s.own_q, (1.0, s.x), (-1.0, s.own_h))
        s.gossip.share(s.q)
        combine(s.h, (1.0, s.h), (s.shrink, s.q))
        s.gossip.difference(s.h, s.m)
        combine(s.x, (1.0, s.x), (-self.gamma, s.m))
