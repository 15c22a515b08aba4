"""One of mpidec's rounds inside a training step, for each of the two schemes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from mpidec.agents import Functions
from mpidec.agents.state import State, settle
from mpidec.kernels import combine
from mpidec.torch import flat


class GradientExchange:
    """A master/worker method, which turns each rank's gradient into one estimate that all ranks share.

    The method runs with x = 0 and a stepsize of 1, so its new x is minus that estimate. Every rank then
    hands the same bits to its own optimizer, which keeps replicas identical whatever the optimizer is.

    A piece is sent as soon as backward has finished its parameters, and answered as soon as it has arrived.
    """

    def __init__(self, algorithm: Any, state: State, f: Functions, parameters: Sequence[torch.Tensor]) -> None:
        self._algorithm, self._state, self._f, self._parameters = algorithm, state, f, parameters
        self.gradients = flat.views(state.g[0], parameters)
        ends = np.cumsum([parameter.numel() for parameter in parameters])
        stops = [piece.columns.stop for piece in state.pieces]
        self._pieces_of = [
            range(np.searchsorted(stops, end - parameter.numel(), "right"), np.searchsorted(stops, end) + 1)
            for end, parameter in zip(ends, parameters, strict=True)
        ]
        self._members = np.bincount([i for pieces in self._pieces_of for i in pieces]).tolist()
        self._served = {id(piece) for piece in state.served}
        self._awaited: list[int] = []
        self._unserved: list[State] = []
        self._sent: list[State] = []
        self.finished: list[bool] = []
        self.active = False
        del f.net.kept[id(vars(state).pop("x"))]  # x is zero between replies, so one cached piece will do
        for piece in state.pieces:
            vars(piece)["x"] = f.net.workspace("origin", piece.columns)
        combine(piece.g, (1.0, piece.x))  # both are zero; this loads the kernel of ``end`` before the clock starts

    def begin(self) -> None:
        self.active, self.finished = True, [False] * len(self._parameters)
        self._awaited, self._unserved, self._sent = list(self._members), [], []
        self._algorithm.begin(self._state)

    def add(self, index: int) -> None:
        """Parameter ``index`` has its gradient for this round."""
        self.finished[index] = True
        gradient, view = self._parameters[index].grad, self.gradients[index]
        if gradient is None:
            view.zero_()
        elif gradient.is_sparse or gradient.data_ptr() != view.data_ptr():
            view.copy_(gradient.to_dense())
        for i in reversed(self._pieces_of[index]):
            self._awaited[i] -= 1
            if not self._awaited[i]:
                piece = self._state.pieces[i]
                self._algorithm.send(piece)
                settle(piece)
                self._sent.append(piece)
                self._unserved += [piece] * (id(piece) in self._served)
                self._keep_up()
        self._keep_up()

    def _keep_up(self) -> None:
        self._state.transport.poll()
        while self._unserved and self._unserved[0].up.arrived():
            self._algorithm.answer(self._unserved.pop(0), self._f, self._algorithm.stepsize)

    def end(self) -> None:
        """Finish the round, and leave the shared estimate in each parameter's ``grad``."""
        for index in reversed(range(len(self.finished))):
            if not self.finished[index]:
                self.add(index)
        algorithm, gamma = self._algorithm, self._algorithm.stepsize
        for piece in self._unserved:
            algorithm.answer(piece, self._f, gamma)
        for piece in self._sent:
            algorithm.receive(piece, piece.down.finish(), gamma)
            settle(piece)
            combine(piece.g, (-1.0, piece.x))  # the reply shows that g has left
            piece.x.fill(0)
        self._state.transport.wait([], flush=True)
        for parameter, view in zip(self._parameters, self.gradients, strict=True):
            if flat.is_staged(parameter):
                parameter.grad = view.to(parameter.device, copy=True)
            elif parameter.requires_grad and parameter.grad is not view:
                parameter.grad = view
        self.active = False


class ModelExchange:
    """A decentralized method on the parameters, with the optimizer's own step in place of alpha g."""

    def __init__(self, algorithm: Any, state: State, f: Functions, parameters: Sequence[torch.Tensor]) -> None:
        self._algorithm, self._state, self._f, self._parameters = algorithm, state, f, parameters
        self.views = flat.move_into(state.x[0], parameters)
        self.gradients = flat.views(np.zeros_like(state.x[0]), parameters)
        self._direction = np.empty_like(state.x)
        combine(self._direction, (1.0, self._direction), (1.0, state.x))  # loads the kernel before the clock starts
        f.objectives[:] = [self]
        if hasattr(state, "h"):  # all start at x0, so none of it needs to be sent
            state.h[...] = state.x[0]

    def grad(self, x: np.ndarray, out: np.ndarray) -> None:
        out[:] = self._direction[0]

    def step(self, local_step: Callable[[], Any], k: int) -> None:
        x, direction = self._state.x, self._direction
        flat.copy_unless_same(self.views, self._parameters)
        direction[...] = x
        local_step()
        flat.copy_unless_same(self.views, self._parameters)
        combine(direction, (1.0, direction), (-1.0, x))
        combine(x, (1.0, x), (1.0, direction))
        self._algorithm.step(self._state, self._f, k)
        settle(self._state)
        flat.copy_unless_same(self._parameters, self.views)


class StatisticsBroadcast:
    """Gives every rank rank 0's BatchNorm statistics after each round, as DDP does. The bytes are counted."""

    def __init__(self, model: torch.nn.Module, f: Functions) -> None:
        self._net = net = f.net
        norms = [module for module in model.modules() if getattr(module, "running_mean", None) is not None]
        self._buffers = [buffer for module in norms for buffer in module.buffers(recurse=False)]
        self._starts = np.cumsum([0, *(-(-buffer.nbytes // 8) * 8 for buffer in self._buffers)]).tolist()
        if self._buffers:
            self._row = np.zeros((1, self._starts[-1] // net.dtype.itemsize), net.dtype)
            self._channel = net.broadcast(None, slice(0, self._row.shape[1]), 0)
            raw = torch.from_numpy(self._row[0].view(np.uint8))
            pairs = zip(self._buffers, self._starts, strict=False)
            self._views = [raw[at : at + buffer.nbytes].view(buffer.dtype).view(buffer.shape) for buffer, at in pairs]

    def start(self) -> None:
        if self._buffers:
            self._channel.post()
            if self._net.transport.rank == 0:
                flat.copy_unless_same(self._views, self._buffers)
                self._channel.start(self._row)

    def finish(self) -> None:
        if self._buffers and self._net.transport.rank:
            self._row[...] = self._channel.finish()
            flat.copy_unless_same(self._buffers, self._views)
