from dataclasses import KW_ONLY, dataclass
from typing import Self

from mpidec.agents import Functions, Network, State
from mpidec.algorithms.base import AUTO, Compressing
from mpidec.algorithms.decentralized import defaults
from mpidec.codecs import Codec, Ternary
from mpidec.codecs.base import shrinkage
from mpidec.kernels import combine


@dataclass(frozen=True)
class CHOCO(Compressing):
    """CHOCO-SGD (Koloskova, Stich and Jaggi, 2019): gradient steps and compressed gossip.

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
    compressor: Codec | str = Ternary()
    gamma: float = AUTO

    proximal = False
    exact = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("gamma")

    def configure(self, f: Functions, net: Network) -> Self:
        reach, spread = defaults.choco_reach(self.codec, net), net.mixing.spread or 1
        return self._defaults(stepsize=lambda: 0.5 * reach / f.constants.L, gamma=lambda: reach / spread)

    def init(self, net: Network) -> State:
        x, h, z, q, own = net.x0(), net.public(), net.scratch(), net.scratch(halo=True), slice(len(net.local))
        gossip, shrink = net.gossip(self.codec, into=q), shrinkage(self.codec, net.d)
        return State(x=x, h=h, z=z, q=q, own_h=h[own], own_q=q[own], gossip=gossip, shrink=shrink)

    def step(self, s: State, f: Functions, k: int) -> None:
        x, h = s.x, s.h
        z = combine(s.z, (-self.stepsize_in(k), f.borrow_grad(x, s.z)), (1.0, x))
        s.gossip.start(combine(s.own_q, (1.0, z), (-1.0, s.own_h)))
        s.gossip.wait()  # q now holds Q(z - h), for the neighbours too
        combine(h, (1.0, h), (s.shrink, s.q))
        s.gossip.update((x, z, -self.gamma), of=h)
