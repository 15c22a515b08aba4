"""Methods that compress the gradient's difference from a memory of it, which vanishes at the solution."""

from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np

from mpidec.agents import Functions, Network, State
from mpidec.algorithms.base import AUTO
from mpidec.algorithms.master_worker import defaults
from mpidec.algorithms.master_worker.base import MasterWorker
from mpidec.codecs import Codec, Ternary, TopK
from mpidec.codecs.base import shrinkage
from mpidec.kernels import combine


@dataclass(frozen=True)
class _ResidualUplink(MasterWorker):
    _: KW_ONLY
    alpha: float = AUTO

    worker_memories = ("h_i",)
    master_memories = ("h",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("alpha", 1, above=False)

    def send(self, p: State) -> None:
        delta_i = p.up.start(combine(p.message, (1.0, p.g), (-1.0, p.h_i)))
        combine(p.h_i, (1.0, p.h_i), (self.alpha, delta_i))


@dataclass(frozen=True)
class DIANA(_ResidualUplink):
    """DIANA (Mishchenko, Gorbunov, Takáč and Richtárik, 2019): compressed residuals up, and the model down.

    ::

        Delta_i = Q(g_i - h_i);   h_i <- h_i + alpha Delta_i
        x <- prox(x - gamma (h + mean(Delta_i)));   h <- h + alpha mean(Delta_i)

    It reaches the exact solution. Q must be unbiased. The defaults are alpha = 1 / (2 (1 + C)) and
    gamma = 1 / (L (1 + 2C/n)).
    """

    _: KW_ONLY
    compressor: Codec | str = Ternary()

    def check(self, f: Functions, net: Network) -> None:
        self._require_unbiased(instead="ef21 or dore")

    def configure(self, f: Functions, net: Network) -> Self:
        codec, width = self.codec, self.width(net)
        return self._defaults(
            alpha=lambda: shrinkage(codec, width) / 2, stepsize=lambda: defaults.diana_stepsize(f, net, codec, width)
        )

    def estimate(self, p: State) -> np.ndarray:
        g_hat = combine(p.g_hat, (1.0, p.h), (1.0, p.mean))
        combine(p.h, (1.0, p.h), (self.alpha, p.mean))
        return g_hat


@dataclass(frozen=True)
class EF21(_ResidualUplink):
    """EF21 (Richtárik, Sokolov and Fatkhullin, 2021): the master steps along the mean of the workers' memories.

    ::

        h_i <- h_i + Q(g_i - h_i)
        x <- prox(x - gamma mean(h_i))

    It reaches the exact solution. Q may be biased; an unbiased one is shrunk by alpha = 1 / (1 + C). The default
    stepsize is 0.25/L, and less for a Q that keeps little. A compressed vector up and a dense one down.
    """

    _: KW_ONLY
    compressor: Codec | str = TopK()

    def configure(self, f: Functions, net: Network) -> Self:
        codec, width = self.codec, self.width(net)
        return self._defaults(
            alpha=lambda: shrinkage(codec, width), stepsize=lambda: defaults.ef21_stepsize(f, codec, width)
        )

    def estimate(self, p: State) -> np.ndarray:
        return combine(p.h, (1.0, p.h), (self.alpha, p.mean))
