"""``DistributedOptimizer``: any PyTorch optimizer, synchronised by one of mpidec's algorithms."""

import atexit
import contextlib
import functools
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from time import perf_counter
from typing import Any, Self

import numpy as np
import torch

from mpidec.agents import Functions, Network, Placement
from mpidec.algorithms import ALGORITHMS, DORE, GradientTracking
from mpidec.record.checkpoint import variables
from mpidec.record.file import require_writable
from mpidec.runner.prepare import base_config, configure, describe, lay_out, require_agreement
from mpidec.runner.rehearsal import rehearse
from mpidec.support.errors import InputError
from mpidec.support.spec import unparse
from mpidec.torch import flat
from mpidec.torch.defaults import for_networks
from mpidec.torch.exchange import GradientExchange, ModelExchange, StatisticsBroadcast
from mpidec.torch.journal import Journal
from mpidec.transport.session import TIMEOUT, connect

_DTYPES = {torch.float32: np.float32, torch.float64: np.float64}


class DistributedOptimizer(torch.optim.Optimizer):
    """Use it in place of both DDP and the optimizer. Every rank is a worker, and starts from rank 0's model.

    With a master/worker method, ``backward`` leaves the same estimate of the mean gradient on every rank,
    as DDP does, and replicas stay bit-identical. With a decentralized method, ``step`` mixes the parameters
    with the neighbours'. Make it after moving the model to its device and freezing any parameters.

    Parameters
    ----------
    model, optimizer
        The module, and an optimizer class such as ``torch.optim.SGD``. Further keywords go to that class.
    algorithm
        By default ``DORE(master="sharded")``. An unsharded master runs on rank 0, beside its worker.
    params
        Parameter groups; by default all of the model's parameters.
    graph, weights, seed, out, force, timeout, bandwidth, comm
        As for ``mpidec.solve``.
    overlap
        Send during the backward pass. Turn it off for reentrant checkpointing.

    Attributes
    ----------
    rank, size
        This rank and the number of ranks, for sharding the data.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: Callable[..., torch.optim.Optimizer],
        algorithm: Any = None,
        *,
        params: Any = None,
        graph: Any = None,
        weights: Any = None,
        seed: int = 0,
        out: str | Path | None = None,
        force: bool = False,
        overlap: bool = True,
        timeout: str | float = TIMEOUT,
        bandwidth: str | float | None = None,
        comm: Any = None,
        **defaults: Any,
    ) -> None:
        self._model, self._overlap, self._parameters = model, overlap, flat.trainable(model)
        self._syncing, self._synced = True, False
        self._loss, self._exchanging = math.nan, 0.0
        self._used = np.zeros(len(self._parameters), bool)
        path = None if out is None else Path(out).expanduser()
        with contextlib.ExitStack() as stack:
            self._transport = transport = stack.enter_context(connect(comm, timeout, bandwidth))
            self.rank, self.size = transport.rank, transport.size
            with transport.agreed():
                algorithm = self._checked(algorithm)
                if not callable(optimizer) or optimizer is torch.optim.LBFGS:
                    raise InputError("optimizer must be a class such as torch.optim.SGD, not an instance, nor LBFGS")
                self._inner = optimizer(model.parameters() if params is None else params, **defaults)
                if path and transport.rank == 0:
                    require_writable(path, force)
            super().__init__(self._inner.param_groups, self._inner.defaults)
            self._share_with_inner()
            self._copy_rank_zero()
            algorithm, x = self._connect(algorithm, graph, weights, seed)
            config = base_config(algorithm, self._net, graph, weights) | _description(model, optimizer, defaults)
            self._journal = path and Journal(self._f, self._variables, config, path, force, x)
            self._resources = stack.pop_all()
        transport.activity = lambda: f"in round {self._net.round}"
        atexit.register(self._close_at_exit)

    def _checked(self, algorithm: Any) -> Any:
        algorithm = ALGORITHMS.coerce(DORE(master="sharded") if algorithm is None else algorithm)
        if isinstance(algorithm, GradientTracking):
            raise InputError("gradient tracking needs a gradient in the middle of its round: use nids or extra")
        if getattr(algorithm, "stepsize", None) or getattr(algorithm, "schedule", None):
            raise InputError("set the learning rate with lr= and a scheduler, not with the algorithm's stepsize")
        kinds = {parameter.dtype for parameter in self._parameters}
        if len(kinds) != 1 or not kinds <= set(_DTYPES):
            raise InputError(f"trainable parameters must be all float32 or all float64, not {sorted(map(str, kinds))}")
        return for_networks(algorithm, 1.0)

    def _share_with_inner(self) -> None:
        self.param_groups, self.state = self._inner.param_groups, self._inner.state

    def _copy_rank_zero(self) -> None:
        tensors = [*self._model.parameters(), *self._model.buffers()]
        require_agreement(self._transport, {"model": [(t.shape, t.dtype, t.requires_grad) for t in tensors]})
        for tensor in tensors if self.size > 1 else ():
            raw = tensor.detach().cpu().contiguous().reshape(-1)
            self._transport.broadcast(raw.view(torch.uint8).numpy())
            tensor.data.copy_(raw.view(tensor.shape))

    def _connect(self, algorithm: Any, graph: Any, weights: Any, seed: int) -> tuple[Any, np.ndarray]:
        transport, parameters, master = self._transport, self._parameters, getattr(algorithm, "master", None)
        require_agreement(transport, describe(algorithm) | {"seed": seed})
        _, mixing = lay_out(transport, algorithm, graph, weights, self.size)
        placement = Placement(self.size, self.size, "hosted" if master == "dedicated" else master)
        x = np.empty(sum(parameter.numel() for parameter in parameters), _DTYPES[parameters[0].dtype])
        self._views = flat.move_into(x, parameters)
        self._net = net = Network(transport, placement, x, mixing, seed)
        self._f = f = Functions(net, [None])
        algorithm, self._variables = configure(algorithm, f, True)
        transport.one_rank_first(lambda: rehearse(algorithm, net))
        self._exchange: Any = (GradientExchange if master else ModelExchange)(algorithm, self._variables, f, parameters)
        self._hooks = []
        if master:
            self._statistics = StatisticsBroadcast(self._model, f)
            for index, parameter in enumerate(parameters):
                self._hooks.append(
                    parameter.register_post_accumulate_grad_hook(functools.partial(self._on_gradient, index))
                )
        else:
            x, self._views = self._variables.x[0], flat.views(self._variables.x[0], parameters)
        if parameters[0].is_cuda:
            staged = self._variables.g if master else x
            torch.cuda.cudart().cudaHostRegister(staged.ctypes.data, staged.nbytes, 0)
            self._pinned = staged
        transport.open_connections()
        return algorithm, x

    def _on_gradient(self, index: int, parameter: torch.Tensor) -> None:
        self._used[index], self._synced = True, False
        if not (self._syncing and self._overlap):
            return
        with self._timed():
            if not self._exchange.active:
                self._begin()
                torch.autograd.Variable._execution_engine.queue_callback(self.synchronize)
            if self._exchange.finished[index]:
                raise RuntimeError("a gradient was accumulated twice in one backward pass: pass overlap=False")
            self._exchange.add(index)

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        start = perf_counter()
        with np.errstate(over="ignore", invalid="ignore"):
            yield
        self._exchanging += perf_counter() - start

    def _begin(self) -> None:
        self._transport.rounds_begun += 1
        self._exchange.begin()
        self._statistics.start()

    def synchronize(self) -> None:
        """Exchange the gradients now. Only needed with ``overlap=False``, before clipping them."""
        if self._synced:
            return
        with self._timed():
            if not self._exchange.active:
                self._used |= [
                    parameter.grad is not None and bool(parameter.grad.any()) for parameter in self._parameters
                ]
                self._begin()
            self._exchange.end()
            self._statistics.finish()
        self._net.round += 1
        self._synced = True

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Backward passes in this block only accumulate local gradients."""
        self._syncing, self._synced = False, False
        try:
            yield
        finally:
            self._syncing = True

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Gradients stay views of the flat buffer. One that no rank then computes is skipped by ``step``."""
        for parameter, view in zip(self._parameters, self._exchange.gradients, strict=True):
            parameter.grad = None if flat.is_staged(parameter) or not parameter.requires_grad else view.zero_()
        self._used[:] = False

    def log(self, loss: Any = None, **metrics: Any) -> None:
        """Give the record this step's ``loss``, before ``step``; or other numbers, which it takes from rank 0."""
        if loss is not None:
            self._loss = float(loss.detach() if isinstance(loss, torch.Tensor) else loss)
        if metrics and self._journal:
            self._journal.log({name: float(value) for name, value in metrics.items()})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:  # type: ignore[override]
        """One step on every rank. Returns the closure's loss."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                self.log(loss := closure())
        self._require_known_parameters()
        if self._journal:
            self._journal.before_round()
        if isinstance(self._exchange, ModelExchange):
            self._transport.rounds_begun += 1
            with self._timed():
                self._exchange.step(self._inner.step, self._net.round)
            self._net.round += 1
            mean_loss, nonfinite = self._agree()
        else:
            if not self._synced:
                self.synchronize()
            mean_loss, nonfinite = self._agree()
            for parameter, used in zip(self._parameters, self._used, strict=True):
                if not used:
                    parameter.grad = None
            if not nonfinite:
                self._inner.step()
        self._synced, self._loss, self._net.nonfinite = False, math.nan, None
        self._used[:] = False
        if self._journal:
            self._journal.after_round(self._exchanging, mean_loss, nonfinite)
        self._exchanging = 0.0
        if nonfinite:
            error = FloatingPointError(f"the run diverged: {nonfinite}")
            error.shared = True  # type: ignore[attr-defined]
            raise error
        return loss

    def _agree(self) -> tuple[float, str]:
        """Share which parameters were used, the losses, and who met NaN, in one small collective."""
        self._transport.purpose = "metrics"
        head = np.array([self._loss, bool(self._net.nonfinite)], np.float32).view(np.uint8)
        mine = np.concatenate([head, np.packbits(self._used)])
        everyone = self._transport.allgather(mine, [len(mine)] * self.size).reshape(self.size, -1)
        self._used = np.unpackbits(np.bitwise_or.reduce(everyone[:, 8:]), count=len(self._used)).astype(bool)
        losses, bad = everyone[:, :8].copy().view(np.float32).T
        return float(losses.mean()), f"rank {bad.argmax()} met NaN or infinity in round {self._net.round - 1}" * bool(
            bad.any()
        )

    def _require_known_parameters(self) -> None:
        known = set(map(id, self._parameters))
        for group in self.param_groups:
            if any(parameter.grad is not None and id(parameter) not in known for parameter in group["params"]):
                raise RuntimeError(
                    "a parameter that was frozen, or is not the model's, has a gradient and would not be "
                    "synchronised: close this DistributedOptimizer and make a new one"
                )

    def _memories(self) -> dict[str, np.ndarray]:
        kept = variables(self._net, self._variables)
        return {f"{name}[{part.columns.start}]": part.array for name, part in kept if name != "x"}

    def state_dict(self) -> dict[str, Any]:
        """The optimizer's state and this rank's part of the algorithm's. It needs no other rank."""
        memories = {name: torch.from_numpy(array) for name, array in self._memories().items()}
        own = {"round": self._net.round, "rank": self.rank, "size": self.size, "memories": memories}
        return self._inner.state_dict() | {"mpidec": own}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Call it on every rank. If each loads what it saved, the run goes on bit for bit."""
        own, memories = state_dict.get("mpidec", {}), self._memories()
        self._inner.load_state_dict({name: value for name, value in state_dict.items() if name != "mpidec"})
        self._share_with_inner()
        shapes = {name: tuple(tensor.shape) for name, tensor in own.get("memories", {}).items()}
        fits = (own.get("rank"), own.get("size")) == (self.rank, self.size)
        fits &= shapes == {name: array.shape for name, array in memories.items()}
        everyone = self._transport.collect([fits, own.get("round", 0)])
        self._net.round = everyone[0][1]
        exact = all(fit and k == self._net.round for fit, k in everyone)
        for name, array in memories.items():
            array[...] = own["memories"][name].cpu().numpy() if exact else 0
        if not exact and memories and self.rank == 0:
            warnings.warn(
                "the ranks did not each load their own state, so the algorithm's memories restart", stacklevel=2
            )

    def average_model(self) -> None:
        """After a decentralized run, give every rank the mean of all parameters and float buffers."""
        if isinstance(self._exchange, ModelExchange):
            self._transport.purpose = "metrics"
            for tensor in (*self._parameters, *self._model.buffers()):
                if tensor.dtype in _DTYPES:
                    row = tensor.detach().cpu().reshape(1, -1).numpy()
                    tensor.data.copy_(
                        torch.from_numpy(self._net.average(row, np.empty_like(row[0]))).view(tensor.shape)
                    )

    def close(self, status: str = "round-limit") -> None:
        """Finish the record and release MPI's resources. It also happens when the script ends."""
        atexit.unregister(self._close_at_exit)
        with self._resources:
            self._transport.leave()
            while self._hooks:
                self._hooks.pop().remove()
            flat.copy_unless_same(self._views, self._parameters)
            if (pinned := vars(self).pop("_pinned", None)) is not None:
                torch.cuda.cudart().cudaHostUnregister(pinned.ctypes.data)
            if journal := self._journal:
                self._journal = None
                journal.close(status)

    def _close_at_exit(self) -> None:
        self.close("failed" if hasattr(sys, "last_value") and not hasattr(sys, "ps1") else "round-limit")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: Any, trace: Any) -> None:
        if kind is not None and not getattr(error, "shared", False) and self.size > 1:
            self._resources.__exit__(kind, error, trace)  # ends the job
        self.close("round-limit" if kind is None else "failed")


def _description(model: Any, optimizer: Any, defaults: dict[str, Any]) -> dict[str, Any]:
    return {
        "problem": f"the PyTorch model {type(model).__name__}",
        "optimizer": unparse(getattr(optimizer, "__name__", "optimizer"), defaults),
        **{"rounds": None, "tol": 0.0, "checkpoints": False, "exact": False, "notes": []},
    }
