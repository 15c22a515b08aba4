"""The functions of this rank's agents, as an algorithm sees them."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from mpidec.agents.curvature import Constants
from mpidec.agents.network import Network
from mpidec.kernels import combine
from mpidec.objectives.regularizers import apply_prox
from mpidec.objectives.smooth import Smooth
from mpidec.support import keys
from mpidec.support.errors import InputError


class Functions:
    """The f_i of the local agents, and the regulariser R that all share.

    Attributes
    ----------
    constants
        L, mu and their pooled forms, for default parameters.
    agent
        The agent whose function is running, for a failure report.
    watching
        Whether ``prox`` is to keep the subgradient of R that it finds, for the next record.
    """

    def __init__(self, net: Network, objectives: list[Any]) -> None:
        self.net, self.objectives, self.regularizer = net, objectives, net.regularizer
        self.constants = Constants(self)
        self.seconds = 0.0
        self.agent: int | None = None
        self.watching = self.prox_was_used = False
        self._precise = True
        self.last_stepsize: Any = 1.0
        self.subgradient = np.zeros((0, 0))
        if net.regularized:
            self.subgradient = np.zeros((1 if net.placement.master else len(net.local), net.d), net.dtype)
        self._lends = len(net.local) == 1 and net.d > 500
        self._parts: dict[int, Any] = {}
        self._x: np.ndarray | None = None
        self._out: np.ndarray | None = None
        self._calls: list[tuple[int, Callable[..., Any], np.ndarray, np.ndarray]] = []

    def grad(self, x: np.ndarray, out: np.ndarray, borrow: bool = False) -> np.ndarray:
        """Each agent's gradient, or this round's stochastic gradient, at its row of ``x`` or the only one.

        They are written into ``out``. With ``borrow``, the result may instead be the array that a user's
        function returned, which saves copying a long vector; it is only to be read, and at once.
        """
        start = perf_counter()
        if x is not self._x or out is not self._out:
            self._x, self._out = x, out
            self._calls = [
                (agent, self._gradient_of(f, agent), _argument(f, x[i % len(x)]), out[i])
                for i, (agent, f) in enumerate(zip(self.net.local, self.objectives, strict=True))
            ]
        for self.agent, call, row, gradient in self._calls:  # noqa: B020
            if (returned := call(row)) is None:
                continue
            if borrow and self._lends and type(returned) is np.ndarray and returned.dtype == out.dtype:
                out = returned[np.newaxis]
            else:
                gradient[...] = returned
        self.agent = None
        self.seconds += perf_counter() - start
        return out

    def _gradient_of(self, f: Any, agent: int) -> Callable[[np.ndarray], Any]:
        """A function of x that returns the gradient, or writes it in place and returns None."""
        assert self._out is not None
        net, key = self.net, keys.stream(self.net.seed, "batch", agent)
        out, sample = self._out[agent - net.local.start], getattr(f, "sample", None)
        if isinstance(f, Smooth):
            return (lambda x: sample(x, np.random.default_rng(keys.in_round(key, net.round)))) if sample else f.grad
        return (lambda x: sample(x, out, keys.in_round(key, net.round))) if sample else lambda x: f.grad(x, out)

    def full_gradient(self, i: int, x: np.ndarray, out: np.ndarray) -> None:
        """The exact gradient of the i-th local agent, outside the rounds."""
        f, self.agent = self.objectives[i], self.net.local[i]
        returned = f.grad(_argument(f, x)) if isinstance(f, Smooth) else f.grad(x, out)
        if returned is not None or isinstance(f, Smooth):
            if np.shape(returned) != x.shape:
                found = "None" if returned is None else f"shape {np.shape(returned)}"
                raise InputError(f"the gradient of agent {self.agent} must have shape {x.shape}, but it gave {found}")
            out[...] = returned
        self.agent = None

    def precise_gradient(self, i: int, x: np.ndarray) -> np.ndarray:
        """The same at a float64 point, even in a float32 run, unless the function takes nothing but float32."""
        if self._precise or self.net.dtype == x.dtype:
            try:
                self.full_gradient(i, x, out := np.empty_like(x))
                return out
            except (TypeError, ValueError, RuntimeError, AssertionError):  # how libraries refuse a float type
                if self.net.dtype == x.dtype:
                    raise
                self._precise = False
        self.full_gradient(i, x.astype(self.net.dtype), out := np.empty(len(x), self.net.dtype))
        return out.astype(float)

    def value(self, i: int, x: np.ndarray) -> float:
        """The value of the i-th local agent's function."""
        f, self.agent = self.objectives[i], self.net.local[i]
        value = np.asarray(f.value(_argument(f, x)))
        if value.size != 1 or value.dtype.kind not in "fiu":
            raise InputError(f"the value of agent {self.agent} must be one number, not {value!r:.60}")
        self.agent = None
        return float(value.item())

    def penalty(self, x: np.ndarray) -> float:
        """R(x)."""
        return 0.0 if self.regularizer is None else float(self.regularizer.value(x))

    def prox(self, x: np.ndarray, stepsize: Any, columns: slice | None = None) -> None:
        """Apply R's proximal map to each row in place. ``x`` may be just ``columns`` of a vector."""
        if self.regularizer is None:
            return
        regularizer, subgradient = self.regularizer, self.subgradient
        if columns is not None and x.shape[1] < self.net.d:
            if columns.start not in self._parts:
                self._parts[columns.start] = regularizer.part(columns.start, columns.stop, self.net.d)
            regularizer, subgradient = self._parts[columns.start], subgradient[:, columns]
        if self.watching:
            subgradient[...], self.last_stepsize, self.prox_was_used = x, stepsize, True
        for i, row in enumerate(x):
            apply_prox(regularizer, row, stepsize[i] if isinstance(stepsize, np.ndarray) else stepsize)
        if self.watching:
            combine(subgradient, (1.0, subgradient), (-1.0, x))
            combine(subgradient, (1 / stepsize, subgradient))


def _argument(f: Any, x: np.ndarray) -> np.ndarray:
    """A user's function gets a read-only view, so that it cannot corrupt the iterate by accident."""
    if isinstance(f, Smooth):
        x = x.view()
        x.flags.writeable = False
    return x
