from dataclasses import dataclass, replace
from typing import Self

from mpidec.agents import Functions, Network, State
from mpidec.algorithms.decentralized.base import Decentralized
from mpidec.algorithms.decentralized.trial_step import stepsize_by_trial
from mpidec.kernels import combine


@dataclass(frozen=True)
class GradientTracking(Decentralized):
    """Gradient tracking, in the adapt-then-combine form (Nedić, Olshevsky and Shi, 2017).

    ::

        x <- W (x - alpha s)
        s <- W (s + g_new - g)

    The tracker s starts at the gradient. It is rebuilt each round from y = s - g, which does not drift. W may
    change from round to round, if it stays doubly stochastic. On a fixed, undirected graph the default stepsize
    is 0.5/L, with W rescaled if it has eigenvalues below -1/3; on any other it is found by trial. Two vectors
    per edge and round.
    """

    proximal = False
    graphs = "balanced"

    @staticmethod
    def stepsize_bound(lambda_min: float) -> float:
        """The bound for equal quadratics. Unequal functions can need less."""
        return min(2.0, (1 + lambda_min) ** 2 / (2 * lambda_min**2)) if lambda_min < 0 else 2.0

    def configure(self, f: Functions, net: Network) -> Self:
        if not net.graphs.symmetric:
            return self._defaults(stepsize=lambda: stepsize_by_trial(GradientTracking(1.0), f, net))
        method = self
        if self.stepsize is None and self.lambda_min is None and -1 + 1e-9 < net.mixing.lambda_min < -0.3334:
            method = replace(self, lambda_min=-1 / 3)
        return method._defaults(stepsize=lambda: method._share_of_bound(0.25, f, net))

    def init(self, net: Network) -> State:
        gossip = net.gossip(lambda_min=self.lambda_min)
        return State(x=net.x0(), s=net.zeros(), y=net.zeros(), message=net.scratch(), gossip=gossip)

    def step(self, s: State, f: Functions, k: int) -> None:
        x, tracker, y, message, gossip = s.x, s.s, s.y, s.message, s.gossip
        if k == 0:
            f.grad(x, tracker)
        u = combine(message, (1.0, x), (-self.stepsize_in(k), tracker))
        gossip.start(u)
        gossip.update((x, u, -1.0))  # x = W u
        v = combine(message, (1.0, f.borrow_grad(x, message)), (1.0, y))  # g_new + s - g
        gossip.start(v)
        gossip.update((y, y, -1.0), (tracker, v, -1.0))  # s = W v
