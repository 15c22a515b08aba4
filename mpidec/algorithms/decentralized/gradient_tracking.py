from dataclasses import dataclass, replace
from typing import Self

from mpidec.agents import Functions, Network
from mpidec.agents.state import State
from mpidec.algorithms.decentralized.base import Decentralized
from mpidec.kernels import combine


@dataclass(frozen=True)
class GradientTracking(Decentralized):
    """Gradient tracking, in the adapt-then-combine form.

    ::

        x <- W (x - alpha s)
        s <- W (s + g_new - g)

    The tracker s starts at the gradient. It is rebuilt each round from y = s - g, which does not drift.
    The default
    stepsize is 0.5/L, with W rescaled if it has eigenvalues below -1/3. Two vectors per edge and round.
    """

    proximal = False

    @staticmethod
    def stepsize_bound(lambda_min: float) -> float:
        """The bound for equal quadratics. Unequal functions can need less."""
        return min(2.0, (1 + lambda_min) ** 2 / (2 * lambda_min**2)) if lambda_min < 0 else 2.0

    def configure(self, f: Functions, net: Network) -> Self:
        method = self
        if self.stepsize is None and self.lambda_min is None and -1 + 1e-9 < net.mixing.lambda_min < -0.3334:
            method = replace(self, lambda_min=-1 / 3)
        return method._defaults(stepsize=lambda: method._share_of_bound(0.25, f, net))

    def init(self, net: Network) -> State:
        gossip = net.gossip(lambda_min=self.lambda_min)
        return State(x=net.x0(), s=net.zeros(), y=net.zeros(), u=net.scratch(), gossip=gossip)

    def step(self, s: State, f: Functions, k: int) -> None:
        x, tracker, y, u, gossip = s.x, s.s, s.y, s.u, s.gossip
        if k == 0:
            f.grad(x, tracker)
        combine(u, (1.0, x), (-self.stepsize_in(k), tracker))
        gossip.start(u)
        gossip.apply(None, 0.0, x, -1.0)  # x = W u
        combine(u, (1.0, f.grad(x, u, True)), (1.0, y))
        gossip.start(u)
        gossip.apply(y, -1.0, tracker, -1.0)  # y -= D(u), and s = W u
