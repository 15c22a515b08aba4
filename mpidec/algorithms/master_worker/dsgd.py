from dataclasses import KW_ONLY, dataclass
from typing import Self

from mpidec.agents import Functions, Network
from mpidec.algorithms.master_worker import defaults
from mpidec.algorithms.master_worker.base import MasterWorker
from mpidec.codecs import Codec, Identity, Ternary
from mpidec.support.errors import InputError


@dataclass(frozen=True)
class DSGD(MasterWorker):
    """Distributed (stochastic) gradient descent, with nothing compressed.

    ::

        x <- prox(x - gamma mean(g_i))

    The default stepsize is 1/L of the mean function. One dense vector each way per worker and round.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.compressor, Identity):
            raise InputError("DSGD sends dense vectors and takes no compressor: use dore, or qsgd")

    def configure(self, f: Functions, net: Network) -> Self:
        return self._defaults(stepsize=lambda: 1 / f.constants.pooled_L)


@dataclass(frozen=True)
class QSGD(MasterWorker):
    """Quantized SGD: DSGD on compressed gradients.

    ::

        x <- prox(x - gamma mean(Q(g_i)))

    Q must be unbiased. The noise does not vanish at the solution, so the method stops near it. The default
    stepsize is 0.1/L, and less for a very noisy Q. A compressed vector up and a dense one down.
    """

    _: KW_ONLY
    compressor: Codec | str = Ternary()

    exact = False

    def check(self, f: Functions, net: Network) -> None:
        self._require_unbiased(instead="mem-sgd or dore")

    def configure(self, f: Functions, net: Network) -> Self:
        return self._defaults(stepsize=lambda: defaults.qsgd_stepsize(f, net, self.codec, self.width(net)))
