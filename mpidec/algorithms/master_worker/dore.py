from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from mpidec.algorithms.master_worker.diana import Residual
from mpidec.codecs.base import is_unbiased, shrinkage
from mpidec.kernels import combine
from mpidec.network import Functions, Network
from mpidec.state import State


@dataclass(frozen=True)
class DORE(Residual):
    """Double residual compression, the talk's Algorithm 1. With full gradients it reaches the solution.

    ::

        worker:    Delta_i = Q(g_i - h_i);   h_i <- h_i + alpha Delta_i
        master:    g = h + mean(Delta_i);    h <- h + alpha mean(Delta_i)
                   q = prox(x - gamma g) - x + eta e;   e <- q - Q(q)
        everyone:  x <- x + beta Q(q)

    With a regulariser the answer is the master's last prox output, since x is only nearly sparse. A
    compressed vector each way per worker and round.

    Parameters
    ----------
    stepsize
        gamma. With eta = 0 and no regulariser the model moves by beta gamma times the gradient.
    alpha, beta, eta
        By default from the codec's variance C. The paper's (0.1, 1, 1) diverges at useful stepsizes
        when C > 1, as it is for ternary: the error memory grows by eta^2 C each round.
    """

    _: KW_ONLY
    beta: float = None  # type: ignore[assignment]
    eta: float = None  # type: ignore[assignment]

    compresses_reply = True
    master_memories = ("h", "e")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("beta", 2)
        self._number("eta", 2, above=False)

    def configure(self, f: Functions, net: Network) -> Self:
        s = shrinkage(self.compressor, self.width(net))
        return self._defaults(
            alpha=lambda: s / 2 if is_unbiased(self.compressor) else 1,
            beta=lambda: s,
            eta=lambda: 0.0,
            stepsize=lambda: 1 / (f.constants.pooled_L * (1 + 2 * (1 / s - 1) / net.agents)),
        )

    def master_arrays(self, net: Network, columns: slice) -> dict[str, Any]:
        arrays = super().master_arrays(net, columns)
        return arrays | {"answer": np.zeros_like(arrays["reply"]) if net.regularized else None}

    def serve(self, p: State, f: Functions, gamma: float) -> None:
        q = p.reply
        if p.answer is None:  # 16 and 18 in one, which keeps a step that is too small to change x
            self.estimate(p)
            combine(q, (-gamma, p.mean))
        else:
            self.descend(p, f, gamma, p.answer)  # 14 to 17
            combine(q, (1.0, p.answer), (-1.0, p.x))
        if self.eta:
            combine(q, (1.0, q), (self.eta, p.e))  # 18
            p.e = q
        p.down.start(q)  # 19, 22
        if self.eta:
            combine(p.e, (1.0, p.e), (-1.0, q))  # 20

    def receive(self, p: State, reply: np.ndarray, gamma: float) -> None:
        combine(p.x, (1.0, p.x), (self.beta, reply))  # 11, 21
