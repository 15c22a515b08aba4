"""SGD with step gamma and gradient-noise covariance Sigma follows, in distribution at time t = k gamma,

    order 1:   dX = -grad f dt + sqrt(gamma) Sigma^1/2 dB
    order 2:   dX = -grad (f + (gamma/4) |grad f|^2) dt + sqrt(gamma) Sigma^1/2 dB

with an error of O(gamma) and O(gamma^2) in smooth functions of the iterate.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from mpidec.support.errors import InputError, require_integer, require_number


def as_matrix(name: str, value: ArrayLike, d: int) -> np.ndarray:
    """A symmetric d-by-d matrix from one, from its diagonal, or from a multiple of the identity."""
    matrix = np.asarray(value, float)
    if matrix.shape in ((), (d,)):
        matrix = np.eye(d) * matrix
    if matrix.shape != (d, d) or not np.allclose(matrix, matrix.T):
        raise InputError(f"{name} must be a number, {d} diagonal entries or a symmetric {d}-by-{d} matrix")
    return matrix


def square_root(covariance: np.ndarray) -> np.ndarray:
    """A matrix R with R R' = ``covariance``."""
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(values.clip(0))


def moments(
    hessian: ArrayLike,
    covariance: ArrayLike,
    x0: ArrayLike,
    stepsize: float,
    rounds: float,
    order: int | str = 1,
    minimiser: ArrayLike = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance after ``rounds`` rounds on a quadratic, in closed form.

    ``order`` is 1 or 2 for that SME, or ``"exact"`` for SGD itself. ``rounds`` may be infinite.

    Examples
    --------
    >>> mean, covariance = moments([1, 2], 1, [1, 1], 1 / 32, 32, order=2)
    >>> round(float(mean @ mean + covariance.trace()), 8)
    0.16815485
    """
    require_number("stepsize", stepsize, above=True)
    if order not in (1, 2, "exact"):
        raise InputError(f"order must be 1, 2 or 'exact', not {order!r}")
    minimiser = np.asarray(minimiser, float)
    start = np.atleast_1d(np.asarray(x0, float)) - minimiser
    curvature, basis = np.linalg.eigh(as_matrix("hessian", hessian, len(start)))
    noise = basis.T @ as_matrix("covariance", covariance, len(start)) @ basis
    with np.errstate(invalid="ignore", divide="ignore"):
        if order == "exact":
            decay = (1 - stepsize * curvature) ** rounds
            rate = np.add.outer(curvature, curvature) - stepsize * np.outer(curvature, curvature)
        else:
            drift = curvature + (order == 2) * stepsize * curvature**2 / 2
            decay, rate = np.exp(-drift * stepsize * rounds), np.add.outer(drift, drift)
        flat = np.abs(rate) * stepsize * rounds < 1e-8  # no curvature: a plain random walk
        gathered = np.where(flat, stepsize * rounds, (1 - np.outer(decay, decay)) / rate)
    return minimiser + basis @ (decay * (basis.T @ start)), basis @ (stepsize * noise * gathered) @ basis.T


def simulate(
    grad: Callable[[np.ndarray], np.ndarray],
    covariance: ArrayLike | Callable[[np.ndarray], ArrayLike],
    x0: ArrayLike,
    stepsize: float,
    rounds: int,
    *,
    order: int = 1,
    paths: int = 100,
    substeps: int = 2,
    seed: int = 0,
) -> np.ndarray:
    """Sample paths of the SME for any smooth f, as an array of shape (rounds + 1, paths, d).

    ``grad(x)`` is f's gradient at one point. ``covariance`` is Sigma, or a function of x that returns it.
    The drift is integrated by Heun's method, with ``substeps`` steps in each round.
    """
    require_number("stepsize", stepsize, above=True)
    for name, value, high in (("order", order, 2), ("paths", paths, 2**62), ("substeps", substeps, 2**62)):
        require_integer(name, value, 1, high)
    start = np.atleast_1d(np.asarray(x0, float))
    d, dt, rng = len(start), stepsize / substeps, np.random.default_rng(seed)
    noise = covariance if callable(covariance) else square_root(as_matrix("covariance", covariance, d))

    def drift(x: np.ndarray) -> np.ndarray:
        g = np.array(grad(x), float)
        if order == 1 or not (size := np.linalg.norm(g)):
            return -g
        h = 1e-7 * (1 + np.linalg.norm(x)) / size
        return -g - stepsize / 2 * (grad(x + h * g) - g) / h  # the difference is the Hessian times g

    states = np.empty((rounds + 1, paths, d))
    states[0] = start
    for k in range(rounds):
        for path, x in enumerate(states[k]):
            for shock in rng.standard_normal((substeps, d)) * np.sqrt(stepsize * dt):
                root = square_root(as_matrix("covariance", noise(x), d)) if callable(noise) else noise
                first, kicked = drift(x), x + root @ shock
                x = kicked + dt / 2 * (first + drift(kicked + dt * first))
            states[k + 1, path] = x
    return states
