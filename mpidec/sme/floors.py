"""The noise floor of the master/worker methods, and the settings that reach a given accuracy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from mpidec.algorithms import ALGORITHMS, DIANA, DORE, DSGD, QSGD, Algorithm
from mpidec.codecs.base import Unbiased, compressor_of, shrinkage
from mpidec.jobs.reference import minimise
from mpidec.objectives.linear import LinearModel
from mpidec.sme.equations import as_matrix, square_root
from mpidec.support import keys
from mpidec.support.errors import InputError, require_integer, require_number

#: The model holds a d-by-d matrix for each worker.
_LARGEST_DIMENSION = 4000
#: Predictions are good to 10% up to about this stepsize times L.
_SMALL_STEP = 0.05

#: The methods whose floor is known.
Modelled = DSGD | QSGD | DIANA | DORE


@dataclass(frozen=True)
class Plan:
    """A setting that reaches the accuracy. ``algorithm`` is ready for ``solve``; ``bytes`` is over all links."""

    algorithm: Modelled
    batch: int
    rounds: int
    bytes: float
    floor: float


class NoiseModel:
    """A problem as it looks near its minimiser: one Hessian, and each worker's gradient and noise.

    Parameters
    ----------
    hessian
        Of the mean function.
    covariances
        For each worker, the covariance of its gradient at a batch of one: a matrix, diagonal or number.
    gradients
        Each worker's exact gradient at the minimiser, which only QSGD feels. By default zero.
    minimiser
        By default the origin.
    rows
        Each worker's number of rows, if batches are drawn without replacement.
    """

    def __init__(
        self,
        hessian: ArrayLike,
        covariances: Sequence[ArrayLike],
        gradients: ArrayLike = 0.0,
        minimiser: ArrayLike = 0.0,
        rows: ArrayLike = math.inf,
    ) -> None:
        d, n = len(np.atleast_1d(hessian)), len(covariances)
        self._curvature, self._basis = np.linalg.eigh(as_matrix("hessian", hessian, d))
        if self._curvature[0] <= 0:
            raise InputError("the Hessian must be positive definite: without curvature there is no floor")
        self.L = float(self._curvature[-1])
        self.minimiser = np.add(np.zeros(d), minimiser)
        self._roots = [square_root(as_matrix("a covariance", covariance, d)) for covariance in covariances]
        self._gradients, self._rows = np.add(np.zeros((n, d)), gradients), np.add(np.zeros(n), rows)

    @classmethod
    def of(cls, objectives: Sequence[LinearModel]) -> "NoiseModel":
        """The model of built-in objectives such as ``LeastSquares``, one for each worker."""
        d = objectives[0].dimension
        require_integer("the dimension", d, 1, _LARGEST_DIMENSION)

        def gradients(x: np.ndarray) -> np.ndarray:
            each = np.empty((len(objectives), d))
            for f, out in zip(objectives, each, strict=True):
                f.grad(x, out)
            return each

        x = minimise(lambda x: gradients(x).mean(axis=0), d, 1 / max(f.L for f in objectives), None)
        if x is None:
            raise InputError("the problem has no minimiser that could be found: raise l2")
        h = 1e-5 * (1 + np.abs(x).max())
        hessian = np.array(
            [(gradients(x + step) - gradients(x - step)).mean(axis=0) / (2 * h) for step in h * np.eye(d)]
        )
        covariances = [np.atleast_2d(np.cov(f.row_gradients(x), rowvar=False, bias=True)) for f in objectives]
        return cls((hessian + hessian.T) / 2, covariances, gradients(x), x, [f.rows for f in objectives])

    def _resolved(self, given: Algorithm | str) -> Modelled:
        algorithm = ALGORITHMS.coerce(given)
        plain = not (isinstance(algorithm, DORE) and (algorithm.eta or algorithm.momentum != 0))
        if not (isinstance(algorithm, Modelled) and isinstance(algorithm.codec, Unbiased) and plain):
            raise InputError("floors are known for DSGD, QSGD, DIANA and plain DORE, with unbiased compressors")
        s = shrinkage(algorithm.codec, len(self.minimiser))
        if isinstance(algorithm, DIANA | DORE) and algorithm.alpha is None:
            algorithm = replace(algorithm, alpha=s / 2)
        return replace(algorithm, beta=s) if isinstance(algorithm, DORE) and algorithm.beta is None else algorithm

    def _noise(self, algorithm: Modelled, batch: int) -> tuple[np.ndarray, float]:
        """The variance of the applied gradient along each eigenvector, and the bytes of a round.

        Sampling noise is exact. The codec's part is measured, by passing Gaussian gradients at the
        minimiser through the real codec and the method's memories. Its errors are uncorrelated.
        """
        require_integer("batch", batch)
        (n, d), codec, rng = self._gradients.shape, algorithm.codec, np.random.default_rng(0)
        shares = np.sqrt((1 - (batch - 1) / np.maximum(self._rows - 1, 1e-9)).clip(0) / batch)
        roots = [share * root for share, root in zip(shares, self._roots, strict=True)]
        sampling = sum(np.square(self._basis.T @ root).sum(axis=1) for root in roots) / n**2
        alpha, compress = algorithm.alpha if isinstance(algorithm, DIANA | DORE) else 0.0, compressor_of(codec)
        settling, draws = min(math.ceil(5 / alpha), 5000) if alpha else 0, max(200, 40_000 // d)
        memories, buf = self._gradients * bool(alpha), np.empty(codec.max_bytes(d, float), np.uint8)
        errors, sent = np.zeros(d), 0
        for k in range(settling + draws):
            residuals = self._gradients + [root @ rng.standard_normal(d) for root in roots] - memories
            messages = residuals.copy()
            up = sum(compress(row, buf, keys.stream(k, "up", i)) for i, row in enumerate(messages))
            error, down = np.square(messages - residuals).sum(axis=0) / n**2, 8 * d
            if algorithm.compresses_reply:
                reply = (estimate := (memories + messages).mean(axis=0)).copy()
                down = compress(reply, buf, keys.stream(k, "down", 0))
                error += np.square(reply - estimate)
            memories += alpha * messages
            if k >= settling:
                errors, sent = errors + error, sent + up + n * down
        return sampling + np.square(self._basis.T) @ errors / draws, sent / draws

    def _errors(self, variance: np.ndarray, step: float, offset: np.ndarray, rounds: ArrayLike) -> np.ndarray:
        """SGD's own second moments, whose limit is right where the second-order SME's is not."""
        if not 0 < step * self.L < 2:
            raise InputError(f"the effective stepsize must lie between 0 and 2/L = {2 / self.L:.4g}, not {step:.4g}")
        left = np.square(1 - step * self._curvature) ** np.asarray(rounds, float)[..., np.newaxis]
        floors = step * variance / (self._curvature * (2 - step * self._curvature))
        return (left * np.square(self._basis.T @ offset) + (1 - left) * floors).sum(axis=-1)

    def predict(self, algorithm: Algorithm | str, x0: ArrayLike, rounds: ArrayLike, batch: int = 1) -> np.ndarray:
        """E|x - x*|^2 after each of ``rounds``, for an algorithm that has its stepsize."""
        algorithm = self._resolved(algorithm)
        if algorithm.stepsize is None:
            raise InputError("a prediction needs the algorithm's stepsize")
        step = algorithm.stepsize * _beta(algorithm)
        return self._errors(self._noise(algorithm, batch)[0], step, np.subtract(x0, self.minimiser), rounds)

    def floor(self, algorithm: Algorithm | str, batch: int = 1) -> float:
        """The limit of E|x - x*|^2."""
        return float(self.predict(algorithm, self.minimiser, math.inf, batch))

    def plans(
        self,
        accuracy: float,
        x0: ArrayLike = 0.0,
        batches: Sequence[int] = (1, 8, 64),
        algorithms: Sequence[Algorithm | str] = ("dsgd", "qsgd", "diana", "dore", "dore:compressor=qsgd"),
    ) -> list[Plan]:
        """For each algorithm and batch, the stepsize and rounds that bring E|x - x*|^2 to ``accuracy``.

        The floor takes four fifths of the accuracy, and what is left of the start the rest. The plan with
        the fewest bytes comes first.
        """
        require_number("accuracy", accuracy, above=True)
        found = [
            self._plan(self._resolved(a), batch, accuracy, np.subtract(x0, self.minimiser))
            for a in algorithms
            for batch in batches
        ]
        return sorted(found, key=lambda plan: plan.bytes)

    def _plan(self, algorithm: Modelled, batch: int, accuracy: float, offset: np.ndarray) -> Plan:
        variance, round_bytes = self._noise(algorithm, batch)

        def error(step: float, rounds: float = math.inf) -> float:
            return float(self._errors(variance, step, offset, rounds))

        step, rounds = _SMALL_STEP / self.L, 0
        if error(step) > 0.8 * accuracy:
            low = step * 0.4 * accuracy / error(step)
            step = brentq(lambda step: error(step) - 0.8 * accuracy, low, step, xtol=1e-6 * low)
        if error(step, 0) > accuracy:
            enough = math.log(10 * error(step, 0) / accuracy) / (2 * step * self._curvature[0])
            rounds = math.ceil(brentq(lambda k: error(step, k) - accuracy, 0, enough))
        chosen = replace(algorithm, stepsize=step / _beta(algorithm))
        return Plan(chosen, batch, rounds, rounds * round_bytes, error(step))


def _beta(algorithm: Modelled) -> float:
    """The share of the stepsize by which the model moves."""
    return algorithm.beta if isinstance(algorithm, DORE) else 1.0
