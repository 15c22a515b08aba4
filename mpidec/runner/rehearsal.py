"""Compiling or loading a run's kernels before the clock starts, by a few rounds on a miniature of the run.

Numba compiles a kernel for each mix of types and memory layouts. The miniature keeps what decides those: this
rank's role, whether it has one agent or several, and whether a vector is cut into pieces.
"""

import copy
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpidec.agents import Functions, Network, Placement
from mpidec.agents.state import State
from mpidec.codecs import CODECS, Codec, Identity, TopK
from mpidec.codecs.base import FRAME
from mpidec.graphs import Mixing
from mpidec.objectives import Smooth
from mpidec.objectives.regularizers import Penalty, Prox
from mpidec.record.meter import Meter
from mpidec.transport.base import Messages, Transport

_RETURNS_ITS_GRADIENT = Smooth(value=np.sum, grad=np.zeros_like)
_WRITES_ITS_GRADIENT = SimpleNamespace(value=np.sum, grad=lambda x, out: out.fill(0))


def rehearse(algorithm: Any, real: Network) -> None:
    """Nothing is sent, and none of the user's code is called: their own method or codec is left out."""
    x0 = np.ones(min(real.d, FRAME + 1), real.dtype)
    codec = getattr(algorithm, "compressor", None)  # a method need not have one
    if codec is not None and type(codec) in CODECS.parts.values():
        _round_trip(codec, x0)
        if isinstance(codec, TopK):  # it searches in another way when it keeps little of a long vector
            _round_trip(TopK(k=1), x0)
    if type(algorithm).__module__.startswith("mpidec."):
        net = _miniature(real, x0, ranks=min(real.transport.size, 2))
        algorithm = _stand_in(algorithm, codec)
        state = algorithm.init(net)
        for objective in (_RETURNS_ITS_GRADIENT, _WRITES_ITS_GRADIENT):
            f = Functions(net, [objective] * len(net.local))
            f.watching = True
            for k in (0, 1):  # a method's first round may differ from the rest
                algorithm.step(state, f, k)
    net = _miniature(real, x0, ranks=1)
    Meter(Functions(net, [_RETURNS_ITS_GRADIENT] * len(net.local)), State(x=net.x0()), None, None).read()


def _round_trip(codec: Codec, x: np.ndarray) -> None:
    message = np.empty(codec.max_bytes(len(x), x.dtype), np.uint8)
    codec.decode(message[: codec.encode(x, message, 0)], np.empty_like(x))


def _miniature(real: Network, x0: np.ndarray, ranks: int) -> Network:
    """At most two agents on each of ``ranks`` ranks, joined in a path."""
    master = real.placement.master
    agents = Placement.workers(ranks, master) * (2 if len(real.local) > 1 else 1)
    edges = np.column_stack([np.arange(agents - 1), np.arange(1, agents)])
    path = Mixing(agents, edges, np.full(len(edges), 0.25), gap=1.0, spread=1.0)
    regularizer = None if not real.regularized else Penalty() if real.separable else Prox(lambda x, stepsize: x)
    transport = _SilentTransport(min(real.transport.rank, ranks - 1), ranks)
    return Network(transport, Placement(agents, ranks, master), x0, path, 0, regularizer)


def _stand_in(algorithm: Any, codec: Codec | None) -> Any:
    """The method without its schedule, its codec, and what it knows of the real agents."""
    algorithm = copy.copy(algorithm)
    vars(algorithm).pop("_gains", None)
    vars(algorithm)["schedule"] = None
    if not (codec is None or isinstance(codec, Identity)):
        vars(algorithm)["compressor"] = _SilentCodec(getattr(codec, "block", None))  # a codec need not have blocks
    return algorithm


class _SilentTransport(Transport):
    """One rank of several. What it sends goes nowhere, and what it receives is zeros, or an empty message."""

    def __init__(self, rank: int, size: int) -> None:
        super().__init__()
        self.rank, self.size = rank, size

    def start(self, sends: Messages, receives: Messages) -> list[None]:
        for _, buffer in receives:
            np.frombuffer(buffer, np.uint8).fill(0)
        return [None] * len(receives)

    def wait(self, requests: list[None], sizes: list[int] | None = None, flush: bool = False) -> None:
        if sizes is not None:
            sizes[:] = [0] * len(requests)


@dataclass(frozen=True)
class _SilentCodec:
    """Its messages are empty and stand for zeros. Vectors are cut as they are for a codec of this ``block``."""

    block: int | None

    def variance(self, d: int) -> float:
        return 0.0

    def max_bytes(self, d: int, dtype: DTypeLike) -> int:
        return 1

    def encode(self, x: np.ndarray, buf: np.ndarray, key: int) -> int:
        return 0

    def decode(self, buf: np.ndarray, out: np.ndarray) -> None:
        out.fill(0)
