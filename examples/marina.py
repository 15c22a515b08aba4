"""MARINA (Gorbunov, Burlachenko, Li and Richtárik, 2021), as a method of your own. From this folder:

mpidec run -n 5 --algorithm marina.MARINA:stepsize=0.1 --data synthetic
"""

from dataclasses import dataclass

import mpidec as md


@dataclass(frozen=True)
class MARINA:
    stepsize: float
    p: float = 0.1
    compressor: object = md.codecs.RandK(fraction=0.1)
    master = "dedicated"

    def init(self, net):
        channels = {"dense": net.upload(), "packed": net.upload(self.compressor), "down": net.broadcast()}
        return md.State(x=net.model(), g=net.shared(), old=net.zeros(), **channels)

    def step(self, s, f, k):
        new = f.grad(s.x)
        afresh = k == 0 or f.coin(self.p)
        g = s.dense.mean(new) if afresh else s.g + s.packed.mean(new - s.old)
        s.g, s.old = s.down.share(g), new
        s.x = s.x - self.stepsize * s.g
