"""Methods that add what compression lost to the next message."""

from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np

from mpidec.agents import Functions, Network, State
from mpidec.algorithms.master_worker import defaults
from mpidec.algorithms.master_worker.base import MasterWorker
from mpidec.codecs import Codec, Ternary
from mpidec.codecs.base import shrinkage
from mpidec.kernels import combine


@dataclass(frozen=True)
class MemSGD(MasterWorker):
    """SGD with memory: error feedback on the uplink.

    ::

        v_i = g_i + e_i;   e_i <- v_i - Q(v_i)
        x <- prox(x - gamma mean(Q(v_i)))

    An unbiased Q is shrunk by 1 / (1 + C), without which the memory explodes. The method stops near the
    solution. The default stepsize is 0.1/L, and less for a Q that keeps little. A compressed vector up and
    a dense one down.
    """

    _: KW_ONLY
    compressor: Codec | str = Ternary()

    exact = False
    worker_memories = ("e_i",)

    def configure(self, f: Functions, net: Network) -> Self:
        return self._defaults(stepsize=lambda: defaults.error_feedback_stepsize(f, self.codec, self.width(net)))

    def constants(self, net: Network, columns: slice) -> dict[str, float]:
        return {"shrink": shrinkage(self.codec, self.width(net))}

    def send(self, p: State) -> None:
        v_i = combine(p.message, (1.0, p.g), (1.0, p.e_i))
        p.e_i[...] = v_i  # before Q takes its place
        combine(p.e_i, (1.0, p.e_i), (-p.shrink, p.up.start(v_i)))

    def estimate(self, p: State) -> np.ndarray:
        return combine(p.g_hat, (p.shrink, p.mean))


@dataclass(frozen=True)
class DoubleSqueeze(MemSGD):
    """Error feedback both ways.

    ::

        v_i = g_i + e_i;          e_i <- v_i - Q(v_i)
        v = mean(Q(v_i)) + e;     e <- v - Q(v)
        x <- x - gamma Q(v)

    Q and the stepsize are as for ``MemSGD``. A compressed vector each way.
    """

    proximal = False
    compresses_reply = True
    master_memories = ("e",)

    def serve(self, p: State, f: Functions, gamma: float) -> None:
        v = combine(p.g_hat, (p.shrink, p.mean), (1.0, p.e))
        combine(p.e, (1.0, v), (-p.shrink, p.down.start(v, through=p.reply)))

    def receive(self, p: State, reply: np.ndarray, gamma: float) -> None:
        combine(p.x, (1.0, p.x), (-gamma * p.shrink, reply))
