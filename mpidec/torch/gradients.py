"""A master/worker round inside a backward pass."""

from collections.abc import Sequence

import numpy as np
import torch

from mpidec.agents import Functions, Network, State
from mpidec.agents.state import settle
from mpidec.algorithms import Algorithm
from mpidec.algorithms.master_worker.base import MasterWorker, Pipeline
from mpidec.kernels import combine
from mpidec.support.errors import InputError
from mpidec.torch import flat

#: The method takes a step of this size, so how far it moves the model is its estimate of the gradient.
_UNIT_STEP = 1.0


class GradientSync:
    """Turns each rank's gradient into one estimate that all ranks share, by a master/worker method.

    Every rank then hands the same bits to its own optimizer, which keeps replicas identical whatever the
    optimizer is. A piece is sent as soon as backward has finished its parameters, and answered once it is in.

    A user's method sees the real parameters as x. A built-in one moves x by the same amount from anywhere, so it
    is run from zero, which needs no copy of the model and loses no small gradient to rounding.
    """

    def __init__(self, method: Algorithm, net: Network, x: np.ndarray, model: torch.nn.Module) -> None:
        kind = type(method)
        if not isinstance(method, MasterWorker) or (kind.init, kind.step) != (MasterWorker.init, MasterWorker.step):
            raise InputError(
                f"{kind.__name__} does its own round, which cannot run inside a backward pass: subclass "
                "MasterWorker, and override only send, serve and receive"
            )
        self._x, self._parameters = x[np.newaxis], flat.trainable(model)
        self._views = flat.views(x, self._parameters)
        self._seen = seen = None if kind.__module__.startswith("mpidec.") else net.piece_scratch(slice(0, net.d))
        self.state = method.state_around(
            net, self._x, lambda columns: net.workspace("origin", columns) if seen is None else seen[:, columns]
        )
        self.gradients = flat.views(self.state.g[0], self._parameters)
        self._pipeline: Pipeline = self.state.pipeline
        self._statistics = _Statistics(model, net)

        ends = np.cumsum([parameter.numel() for parameter in self._parameters])
        stops = [piece.columns.stop for piece in self.state.pieces]
        self._pieces_of = [
            range(np.searchsorted(stops, end - parameter.numel(), "right"), np.searchsorted(stops, end) + 1)
            for end, parameter in zip(ends, self._parameters, strict=True)
        ]
        self._members = np.bincount([i for pieces in self._pieces_of for i in pieces]).tolist()
        self._awaited: list[int] = []
        self.finished: list[bool] = []
        self.active = False
        self._take_estimate(self.state.pieces[-1])  # loads the kernel before the clock starts
        self.state.pieces[-1].g.fill(0)

    def begin(self) -> None:
        self.active, self.finished, self._awaited = True, [False] * len(self._parameters), list(self._members)
        if self._seen is not None:
            flat.copy_unless_same(self._views, self._parameters)
            self._seen[...] = self._x
        self._pipeline.begin()
        self._statistics.start()

    def add(self, index: int, f: Functions) -> None:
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
                self._pipeline.send(self.state.pieces[i])
                self._pipeline.answer_arrivals(f, _UNIT_STEP)
        self._pipeline.answer_arrivals(f, _UNIT_STEP)

    def end(self, f: Functions) -> None:
        """Finish the round, and leave the shared estimate in each parameter's ``grad``."""
        for index in reversed(range(len(self.finished))):
            if not self.finished[index]:
                self.add(index, f)
        self._pipeline.finish(f, _UNIT_STEP, self._take_estimate)
        settle(self.state)
        self._statistics.finish()
        for parameter, view in zip(self._parameters, self.gradients, strict=True):
            if flat.is_staged(parameter):
                parameter.grad = view.to(parameter.device, copy=True)
            elif parameter.requires_grad and parameter.grad is not view:
                parameter.grad = view
        self.active = False

    def _take_estimate(self, piece: State) -> None:
        """The reply shows that the piece's gradient has left, so the estimate can take its place."""
        if self._seen is None:
            combine(piece.g, (-1.0, piece.x))
            piece.x.fill(0)
        else:
            combine(piece.g, (1.0, self._x[:, piece.columns]), (-1.0, piece.x))


class _Statistics:
    """Gives every rank rank 0's BatchNorm statistics after each round, as DDP does. The bytes are counted."""

    def __init__(self, model: torch.nn.Module, net: Network) -> None:
        self._is_source = net.transport.rank == 0
        owned = (dict(module.named_buffers(recurse=False)) for module in model.modules())
        self._buffers: Sequence[torch.Tensor] = [
            b for named in owned if "running_mean" in named for b in named.values()
        ]
        starts = np.cumsum([0, *(-(-buffer.nbytes // 8) * 8 for buffer in self._buffers)]).tolist()
        if self._buffers:
            self._row = np.zeros((1, starts[-1] // net.dtype.itemsize), net.dtype)
            self._channel = net.piece_down(None, slice(0, self._row.shape[1]), 0)
            raw = torch.from_numpy(self._row[0].view(np.uint8))
            pairs = zip(self._buffers, starts, strict=False)
            self._views = [raw[at : at + buffer.nbytes].view(buffer.dtype).view(buffer.shape) for buffer, at in pairs]

    def start(self) -> None:
        if self._buffers:
            self._channel.expect()
            if self._is_source:
                flat.copy_unless_same(self._views, self._buffers)
                self._channel.start(self._row)

    def finish(self) -> None:
        if self._buffers and not self._is_source:
            self._row[...] = self._channel.finish()
            flat.copy_unless_same(self._buffers, self._views)
