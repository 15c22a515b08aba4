from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np

from mpidec.agents import Functions, Network, State
from mpidec.algorithms.base import AUTO
from mpidec.algorithms.master_worker import defaults
from mpidec.algorithms.master_worker.base import MasterWorker
from mpidec.codecs import Codec, Ternary
from mpidec.codecs.base import shrinkage
from mpidec.kernels import combine


@dataclass(frozen=True)
class DORE(MasterWorker):
    """Double residual compression (Liu, Li, Tang and Yan, 2020). With full gradients it reaches the solution.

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
        gamma. With eta = 0 and no regulariser the model moves by beta gamma times the gradient. By default
        beta gamma = 1.6 / (L + N), where N is the curvature that the codec's noise meets.
    alpha, beta, eta
        By default 1 / (2 (1 + C)), 1 / (1 + C) and 0 for a codec of variance C. The paper's (0.1, 1, 1)
        diverges at useful stepsizes when C > 1, as for ternary: the error memory grows by eta^2 C a round.
    momentum
        Nesterov momentum on the master's step, which is not in Algorithm 1: a number below 1, or ``auto``.
        With ``qsgd:levels=5`` as the compressor, ``auto`` needs the fewest bytes to a solution.
    """

    _: KW_ONLY
    compressor: Codec | str = Ternary()
    alpha: float = AUTO
    beta: float = AUTO
    eta: float = AUTO
    momentum: float = 0.0

    worker_memories = ("h_i",)
    compresses_reply = True

    # The numbers are the lines of Algorithm 1. Line 4 has left the gradients in p.g, and p.x is its x-hat.

    def send(self, p: State) -> None:
        delta_i = combine(p.message, (1.0, p.g), (-1.0, p.h_i))  # 5
        delta_i_hat = p.up.start(delta_i)  # 6, 9
        combine(p.h_i, (1.0, p.h_i), (self.alpha, delta_i_hat))  # 7

    def serve(self, p: State, f: Functions, gamma: float) -> None:
        delta_hat = p.mean  # 13, 14
        g_hat = combine(p.g_hat, (1.0, p.h), (1.0, delta_hat))  # 15
        if f.regularizer is None:
            q = combine(p.q, (-gamma, g_hat))  # 16 and 18 in one, which keeps a step too small to change x
        else:
            f.prox(combine(p.x_next, (1.0, p.x), (-gamma, g_hat)), gamma, p.columns)  # 16
            q = combine(p.q, (1.0, p.x_next), (-1.0, p.x))  # 18
        combine(p.h, (1.0, p.h), (self.alpha, delta_hat))  # 17
        if self.momentum:  # not in Algorithm 1
            combine(p.v, (self.momentum, p.v), (1.0, q))
            combine(q, (1.0, q), (self.momentum, p.v))
        if self.eta:
            combine(q, (1.0, q), (self.eta, p.e))  # the last term of 18
        q_hat = p.down.start(q, through=p.reply)  # 19, 22
        if self.eta:
            combine(p.e, (1.0, q), (-1.0, q_hat))  # 20

    def receive(self, p: State, reply: np.ndarray, gamma: float) -> None:
        combine(p.x, (1.0, p.x), (self.beta, reply))  # 10, 11, 21

    def solution(self, s: State) -> list[tuple[slice, np.ndarray]]:
        return [(p.columns, p.x_next[0]) for p in s.pieces if p.served]

    # Parameters and state.

    def __post_init__(self) -> None:
        super().__post_init__()
        if str(self.momentum).lower() == "auto":
            vars(self)["momentum"] = AUTO
        self._number("alpha", 1, above=False)
        self._number("beta", 2)
        self._number("eta", 2, above=False)
        self._number("momentum", 0.9999, above=False)

    def configure(self, f: Functions, net: Network) -> Self:
        codec, width = self.codec, self.width(net)
        method = self._defaults(
            alpha=lambda: defaults.dore_alpha(codec, width),
            beta=lambda: shrinkage(codec, width),
            eta=lambda: 0.0,
            momentum=lambda: defaults.dore_momentum(f, net, codec, width),
        )
        return method._defaults(
            stepsize=lambda: defaults.dore_step(f, net, codec, width, method.momentum) / method.beta
        )

    def master_arrays(self, net: Network, columns: slice) -> dict[str, np.ndarray]:
        """Only the arrays that these parameters need. Without e, nothing reads q once it is compressed."""
        memories = ["h"] + ["e"] * bool(self.eta) + ["v"] * bool(self.momentum)
        arrays = super().master_arrays(net, columns) | {name: net.master_zeros(columns) for name in memories}
        if net.regularized:
            arrays["x_next"] = net.piece_scratch(columns)
        return arrays | {"q": net.workspace("q", columns) if self.eta else arrays["reply"]}
