"""A round of a method on a graph, inside an optimizer's step."""

from collections.abc import Callable

import numpy as np
import torch

from mpidec.agents import Functions, Network
from mpidec.agents.state import settle
from mpidec.algorithms import Algorithm
from mpidec.kernels import combine
from mpidec.torch import flat


class LocalStep:
    """Stands for a rank's objective. Its gradient is the step that the optimizer has just taken, reversed."""

    def __init__(self, x: np.ndarray) -> None:
        self.direction = np.empty_like(x)[np.newaxis]

    def value(self, x: np.ndarray) -> float:
        return np.nan

    def grad(self, x: np.ndarray, out: np.ndarray) -> None:
        out[:] = self.direction[0]


class ParameterSync:
    """Runs the method on the parameters with a stepsize of 1, so the optimizer's step stands for alpha g."""

    def __init__(self, method: Algorithm, net: Network, local_step: LocalStep, model: torch.nn.Module) -> None:
        self._method, self._direction, self._parameters = method, local_step.direction, flat.trainable(model)
        self.state = method.init(net)
        self._x = self.state.x
        self._views = flat.move_into(self._x[0], self._parameters)
        self.gradients = flat.views(np.zeros_like(self._x[0]), self._parameters)
        combine(self._direction, (1.0, self._direction), (1.0, self._x))  # loads the kernel before the clock starts

    def step(self, optimizer_step: Callable[[], object], f: Functions) -> None:
        x, direction = self._x, self._direction
        flat.copy_unless_same(self._views, self._parameters)
        direction[...] = x
        optimizer_step()
        flat.copy_unless_same(self._views, self._parameters)
        combine(direction, (1.0, direction), (-1.0, x))
        combine(x, (1.0, x), (1.0, direction))
        self._method.step(self.state, f, f.net.round)
        settle(self.state)
        flat.copy_unless_same(self._parameters, self._views)
