import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from mpidec.agents import Functions, Network
from mpidec.agents.state import State
from mpidec.algorithms.master_worker.diana import Residual
from mpidec.codecs import TopK
from mpidec.codecs.base import contraction, is_unbiased, shrinkage
from mpidec.kernels import combine

#: The known mu is often far below the true one, and too much momentum is slow.
_MOST_MOMENTUM = 0.9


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
    beta: float = None  # type: ignore[assignment]
    eta: float = None  # type: ignore[assignment]
    momentum: Any = 0.0

    compresses_reply = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._number("beta", 2)
        self._number("eta", 2, above=False)
        object.__setattr__(self, "momentum", None if str(self.momentum).lower() == "auto" else self.momentum)
        self._number("momentum", 0.9999, above=False)

    @property
    def master_memories(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("h",) + ("e",) * bool(self.eta) + ("v",) * bool(self.momentum)

    def configure(self, f: Functions, net: Network) -> Self:
        s, unbiased = shrinkage(self.compressor, self.width(net)), is_unbiased(self.compressor)
        method = self._defaults(alpha=lambda: s / 2 if unbiased else 1, beta=lambda: s, eta=lambda: 0.0)
        if method.momentum is None:
            # Where the prox holds a coordinate still, the curvature is 1 / gamma, and meets all the noise.
            momentum, most = 0.0, min(_MOST_MOMENTUM, 1 - 3 * (1 - s) * net.regularized)
            for _ in range(
                20 if unbiased and not f.constants.stochastic else 0
            ):  # Nesterov's rule, at the step that this momentum allows
                root = math.sqrt(self._safe_step(f, net, momentum or 1e-9) * f.constants.mean_mu)
                momentum = max(min((1 - root) / (1 + root), most), 0.0)
            method = replace(method, momentum=round(momentum, 3))
        return method._defaults(stepsize=lambda: self._safe_step(f, net, method.momentum) / method.beta)

    def _safe_step(self, f: Functions, net: Network, momentum: float) -> float:
        """The default beta gamma.

        An unbiased codec's errors are uncorrelated between coordinates, so they meet only the Hessian's
        diagonal, which is often far below L. With no such knowledge this is near the theorem's step.
        """
        known, width = f.constants, self.width(net)
        if not is_unbiased(self.compressor):
            delta = contraction(self.compressor, width)
            share = min(1, 4 * delta if isinstance(self.compressor, TopK) else delta)
            return (1 - momentum) * share * (delta / 2 if known.stochastic else 1) / known.pooled_L
        C = self.compressor.variance(width)
        noise = C + (1 + C) * self.uplink_noise(f, net)
        boldness = 1 - momentum if known.stochastic else 1.0 if momentum else 1.6
        return boldness / (known.pooled_L + known.coordinate_L * noise / (1 - momentum))

    def master_arrays(self, net: Network, columns: slice) -> dict[str, Any]:
        arrays = super().master_arrays(net, columns)
        return arrays | {"answer": net.master_scratch(columns) if net.regularized else None}

    def serve(self, p: State, f: Functions, gamma: float) -> None:
        q = p.reply
        if p.answer is None:  # 16 and 18 in one, which keeps a step that is too small to change x
            self.estimate(p)
            combine(q, (-gamma, p.mean))
        else:
            self.descend(p, f, gamma, p.answer)  # 14 to 17
            combine(q, (1.0, p.answer), (-1.0, p.x))
        if self.momentum:
            combine(p.v, (self.momentum, p.v), (1.0, q))
            combine(q, (1.0, q), (self.momentum, p.v))
        if self.eta:
            combine(q, (1.0, q), (self.eta, p.e))  # 18
            p.e[...] = q
        p.down.start(q)  # 19, 22
        if self.eta:
            combine(p.e, (1.0, p.e), (-1.0, q))  # 20

    def receive(self, p: State, reply: np.ndarray, gamma: float) -> None:
        combine(p.x, (1.0, p.x), (self.beta, reply))  # 11, 21
