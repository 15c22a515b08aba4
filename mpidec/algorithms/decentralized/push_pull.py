from dataclasses import dataclass
from typing import Self

from mpidec.agents import Functions, Network, State
from mpidec.algorithms.base import Method
from mpidec.algorithms.decentralized.trial_step import stepsize_by_trial
from mpidec.kernels import combine
from mpidec.support.errors import InputError


@dataclass(frozen=True)
class PushPull(Method):
    """Push-Pull (Pu, Shi, Xu and Nedić, 2021): gradient tracking for directed and changing graphs.

    ::

        x <- R (x - alpha y)
        y <- C y + g_new - g

    The rows of R and the columns of C sum to 1, and both follow the graph's edges. The tracker y starts at the
    gradient. It is rebuilt each round from c = y - g, which does not drift. The method reaches the exact
    solution. The default stepsize is found by trial on the graph. Two vectors per edge and round, sent together.
    """

    proximal = False
    graphs = "any"

    def configure(self, f: Functions, net: Network) -> Self:
        sums = net.graphs.snapshots[0].sums
        if sums != "both":
            raise InputError(
                f"Push-Pull uses a given W for both R and C, so its rows and its columns must all sum to 1, but "
                f"only its {sums} do: leave the weights out"
            )
        return self._defaults(stepsize=lambda: stepsize_by_trial(PushPull(1.0), f, net))

    def init(self, net: Network) -> State:
        R, C = net.gossip(stochastic="rows"), net.gossip(stochastic="columns")
        return State(x=net.x0(), c=net.zeros(), y=net.scratch(), u=net.scratch(), R=R, C=C)

    def step(self, s: State, f: Functions, k: int) -> None:
        x, c = s.x, s.c
        y = combine(s.y, (1.0, f.borrow_grad(x, s.y)), (1.0, c))
        u = combine(s.u, (1.0, x), (-self.stepsize_in(k), y))
        s.R.start(u)
        s.C.start(y)
        s.R.update((x, u, -1.0))  # x = R u
        s.C.update((c, c, -1.0))  # c = C y - g
