"""A method of your own. From this folder:

mpidec run -n 4 --algorithm own_method.Diffusion:stepsize=0.1 --data synthetic --rounds 200
"""

from dataclasses import dataclass

import mpidec as md


@dataclass(frozen=True)
class Diffusion:
    """Adapt, then combine: x <- W (x - alpha g)."""

    stepsize: float
    exact = False

    def init(self, net):
        return md.State(x=net.x0(), g=net.scratch(), m=net.scratch(), gossip=net.gossip())

    def step(self, s, f, k):
        f.grad(s.x, out=s.g)
        s.x = s.x - self.stepsize * s.g
        s.gossip.start(s.x)
        s.gossip.finish(out=s.m)  # m = (I - W) x
        s.x = s.x - s.m
