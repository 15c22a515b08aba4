"""Methods that add what compression lost to the next message."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from mpidec.agents import Functions, Network
from mpidec.agents.state import State
from mpidec.algorithms.master_worker.base import MasterWorker
from mpidec.codecs import Ternary
from mpidec.codecs.base import contraction, shrinkage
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
    compressor: Any = Ternary()

    exact = False
    worker_memories = ("e_i",)

    def configure(self, f: Functions, net: Network) -> Self:
        delta = contraction(self.compressor, self.width(net))
        return self._defaults(stepsize=lambda: min(0.1, delta / 2) / f.constants.pooled_L)

    def constants(self, net: Network, columns: slice) -> dict[str, Any]:
        return {"shrink": shrinkage(self.compressor, self.width(net))}

    def send(self, p: State) -> None:
        _send_with_feedback(p.up, p.g, p.e_i, p.shrink)

    def estimate(self, p: State) -> None:
        combine(p.mean, (p.shrink, p.mean))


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
        combine(p.reply, (p.shrink, p.mean))
        _send_with_feedback(p.down, p.reply, p.e, p.shrink)

    def receive(self, p: State, reply: np.ndarray, gamma: float) -> None:
        combine(p.x, (1.0, p.x), (-gamma * p.shrink, reply))


def _send_with_feedback(channel: Any, v: np.ndarray, e: np.ndarray, shrink: float) -> None:
    combine(e, (1.0, e), (1.0, v))
    v[...] = e
    channel.start(v)
    combine(e, (1.0, e), (-shrink, v))
