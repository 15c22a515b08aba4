"""Methods that compress the gradient's difference from a memory of it, which vanishes at the solution."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

from mpidec.agents import Functions, Network
from mpidec.agents.state import State
from mpidec.algorithms.master_worker.base import MasterWorker
from mpidec.codecs import Ternary, TopK
from mpidec.codecs.base import contraction, shrinkage
from mpidec.kernels import combine


@dataclass(frozen=True)
class Residual(MasterWorker):
    """The uplink of DIANA, EF21 and DORE. Line numbers are those of the talk's Algorithm 1."""

    _: KW_ONLY
    compressor: Any = Ternary()
    alpha: float = None  # type: ignore[assignment]

    worker_memories = ("h_i",)
    master_memories: ClassVar[tuple[str, ...]] = ("h",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("alpha", 1, above=False)

    def uplink_noise(self, f: Functions, net: Network) -> float:
        """The theorem's 2C/n, raised where the workers' functions curve more than their mean does."""
        C, known = self.compressor.variance(self.width(net)), f.constants
        return 2 * C / net.agents * max(float(known.each_L.mean()) / known.pooled_L, 1)

    def send(self, p: State) -> None:
        combine(p.g, (1.0, p.g), (-1.0, p.h_i))  # 5
        p.up.start(p.g)  # 6, 9
        combine(p.h_i, (1.0, p.h_i), (self.alpha, p.g))  # 7

    def estimate(self, p: State) -> None:
        combine(p.h, (1.0, p.h), (self.alpha, p.mean))  # 17
        combine(p.mean, (1 - self.alpha, p.mean), (1.0, p.h))  # 15, with the new h


@dataclass(frozen=True)
class DIANA(Residual):
    """DIANA: compressed gradient residuals up, and the dense model down. It reaches the exact solution.

    ::

        Delta_i = Q(g_i - h_i);   h_i <- h_i + alpha Delta_i
        x <- prox(x - gamma (h + mean(Delta_i)));   h <- h + alpha mean(Delta_i)

    Q must be unbiased. The defaults are alpha = 1 / (2 (1 + C)) and gamma = 1 / (L (1 + 2C/n)).
    """

    def check(self, f: Functions, net: Network) -> None:
        self._require_unbiased(self.compressor, "ef21 or dore")

    def configure(self, f: Functions, net: Network) -> Self:
        def stepsize() -> float:
            self.check(f, net)
            return 1 / (f.constants.pooled_L * (1 + self.uplink_noise(f, net)))

        return self._defaults(alpha=lambda: shrinkage(self.compressor, self.width(net)) / 2, stepsize=stepsize)


@dataclass(frozen=True)
class EF21(Residual):
    """EF21: the master steps along the mean of the workers' memories. It reaches the exact solution.

    ::

        h_i <- h_i + Q(g_i - h_i)
        x <- prox(x - gamma mean(h_i))

    Q may be biased; an unbiased one is shrunk by alpha = 1 / (1 + C). The default stepsize is 0.25/L, and
    less for a Q that keeps little. A compressed vector up and a dense one down.
    """

    _: KW_ONLY
    compressor: Any = TopK()

    def configure(self, f: Functions, net: Network) -> Self:
        delta = contraction(self.compressor, self.width(net))
        return self._defaults(
            alpha=lambda: shrinkage(self.compressor, self.width(net)),
            stepsize=lambda: min(0.25, delta) / f.constants.pooled_L,
        )

    def estimate(self, p: State) -> None:
        combine(p.h, (1.0, p.h), (self.alpha, p.mean))
        p.mean[...] = p.h
