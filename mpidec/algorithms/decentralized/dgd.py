from dataclasses import dataclass
from typing import Self

from mpidec.agents import Functions, Network
from mpidec.agents.state import State
from mpidec.algorithms.decentralized.base import Decentralized
from mpidec.kernels import combine


@dataclass(frozen=True)
class DGD(Decentralized):
    """Decentralized gradient descent, the talk's (3).

    ::

        x <- prox(W x - alpha g)

    It needs alpha < (1 + lambda_min)/L, and takes half of that by default. A fixed step stops at a
    distance O(alpha) from the solution; ``schedule="diminishing"`` reaches it, slowly. One vector per edge
    and round.
    """

    exact = False

    @staticmethod
    def stepsize_bound(lambda_min: float) -> float:
        return 1 + lambda_min

    def configure(self, f: Functions, net: Network) -> Self:
        return self._defaults(stepsize=lambda: self._share_of_bound(0.5, f, net))

    def init(self, net: Network) -> State:
        return State(x=net.x0(), g=net.scratch(), m=net.scratch(), gossip=net.gossip(lambda_min=self.lambda_min))

    def step(self, s: State, f: Functions, k: int) -> None:
        alpha = self.stepsize_in(k)
        s.gossip.start(s.x)
        f.grad(s.x, s.g)  # while x is in flight
        s.gossip.finish(s.m)
        combine(s.x, (1.0, s.x), (-1.0, s.m), (-alpha, s.g))
        f.prox(s.x, alpha)
