"""``DistributedOptimizer``: any PyTorch optimizer, synchronised by one of mpidec's algorithms."""

import atexit
import contextlib
import functools
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from time import perf_counter
from types import TracebackType
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch.optim.optimizer import ParamsT, StateDict

from mpidec.agents import Network, State
from mpidec.agents.averaging import average
from mpidec.agents.variables import Variable
from mpidec.algorithms import ALGORITHMS, DORE, LBFGS, Algorithm, GradientTracking, Traits
from mpidec.exchange.placement import Placement
from mpidec.graphs.resolve import GraphLike, WeightsLike
from mpidec.runner.layout import GraphChoice, lay_out, require_agreement
from mpidec.runner.run import Run
from mpidec.runner.settings import Settings
from mpidec.runner.task import Task
from mpidec.support.errors import InputError, is_shared
from mpidec.support.spec import unparse
from mpidec.torch import flat
from mpidec.torch.defaults import for_training
from mpidec.torch.gradients import GradientSync
from mpidec.torch.journal import Journal
from mpidec.torch.parameters import LocalStep, ParameterSync
from mpidec.transport.session import TIMEOUT, connect

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

Loss = torch.Tensor | float
_DTYPES = {torch.float32: np.float32, torch.float64: np.float64}


class _Diverged(FloatingPointError):
    """Every rank raises it."""

    shared = True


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
    graph, weights, directed, link_failure, seed, out, force, timeout, bandwidth, comm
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
        algorithm: Algorithm | str | None = None,
        *,
        params: ParamsT | None = None,
        graph: GraphLike = None,
        weights: WeightsLike = None,
        directed: bool = False,
        link_failure: float | None = None,
        seed: int = 0,
        out: str | Path | None = None,
        force: bool = False,
        overlap: bool = True,
        timeout: str | float = TIMEOUT,
        bandwidth: str | float | None = None,
        comm: "Intracomm | None" = None,
        **defaults: object,
    ) -> None:
        self._model, self._overlap, self._parameters = model, overlap, flat.trainable(model)
        self._syncing, self._synced = True, False
        self._loss, self._exchanging = math.nan, 0.0
        self._used = np.zeros(len(self._parameters), bool)
        self._hooks: list[torch.utils.hooks.RemovableHandle] = []
        self._pinned: np.ndarray | None = None
        self._sync: GradientSync | ParameterSync
        with contextlib.ExitStack() as stack:
            self._transport = transport = stack.enter_context(connect(comm, timeout, bandwidth))
            self.rank, self.size = transport.rank, transport.size
            with transport.agreed():
                method = self._checked(DORE(master="sharded") if algorithm is None else ALGORITHMS.coerce(algorithm))
                if not callable(optimizer) or optimizer is torch.optim.LBFGS:
                    raise InputError("optimizer must be a class such as torch.optim.SGD, not an instance, nor LBFGS")
                self._inner = optimizer(model.parameters() if params is None else params, **defaults)
                settings = Settings.of(out=out, force=force, checkpoint_every="off")
            settings.agree_on_output(transport)
            super().__init__(self._inner.param_groups, self._inner.defaults)
            self._share_with_inner()
            self._copy_rank_zero()
            task = self._task(method, GraphChoice(graph, weights, directed, link_failure), seed)
            task.about = _description(model, self._inner, defaults)
            self._run = Run(transport, task, settings)
            self._wire = self._run.net.wire
            self._attach()
            self._journal = Journal(self._run) if settings.out else None
            self._resources = stack.pop_all()
        transport.activity = lambda: f"in round {self._wire.round}"
        atexit.register(self._close_at_exit)

    def _checked(self, algorithm: Algorithm) -> Algorithm:
        traits = Traits.of(algorithm)
        if isinstance(algorithm, GradientTracking):
            raise InputError("gradient tracking needs a gradient in the middle of its round: use push-pull")
        if isinstance(algorithm, LBFGS):
            raise InputError("lbfgs needs whole gradients for its line search: train with dore or nids")
        if traits.stepsize or traits.schedule:
            raise InputError("set the learning rate with lr= and a scheduler, not with the algorithm's stepsize")
        kinds = {parameter.dtype for parameter in self._parameters}
        if len(kinds) != 1 or not kinds <= set(_DTYPES):
            raise InputError(f"trainable parameters must be all float32 or all float64, not {sorted(map(str, kinds))}")
        return for_training(algorithm, 1.0)

    def _share_with_inner(self) -> None:
        self.param_groups, self.state = self._inner.param_groups, self._inner.state

    def _copy_rank_zero(self) -> None:
        tensors = [*self._model.parameters(), *self._model.buffers()]
        require_agreement(self._transport, {"model": [(t.shape, t.dtype, t.requires_grad) for t in tensors]})
        for tensor in tensors if self.size > 1 else ():
            raw = tensor.detach().cpu().contiguous().reshape(-1)
            self._transport.broadcast(raw.view(torch.uint8).numpy())
            tensor.data.copy_(raw.view(tensor.shape))

    def _task(self, algorithm: Algorithm, graph: GraphChoice, seed: int) -> Task:
        """One agent on each rank, whose x is the model's parameters."""
        layout, parameters = lay_out(self._transport, algorithm, graph, self.size, seed, True), self._parameters
        if layout.placement.master == "dedicated":
            layout = layout._replace(placement=Placement(self.size, self.size, "hosted"))
        x = np.empty(sum(parameter.numel() for parameter in parameters), _DTYPES[parameters[0].dtype])
        flat.move_into(x, parameters)
        local_step = LocalStep(x if layout.graphs else x[:0])

        def state(method: Algorithm, net: Network) -> State:
            if layout.graphs:
                self._sync = ParameterSync(method, net, local_step, self._model)
            else:
                self._sync = GradientSync(method, net, x, self._model)
            return self._sync.state

        return Task(lambda agent: local_step, x, algorithm, graph, seed=seed, layout=layout, training_state=state)

    def _attach(self) -> None:
        state, parameters = self._run.state, self._parameters
        self._views = flat.views(state.x[0], parameters)
        if isinstance(self._sync, GradientSync):
            for index, parameter in enumerate(parameters):
                hook = functools.partial(self._on_gradient, self._sync, index)
                self._hooks.append(parameter.register_post_accumulate_grad_hook(hook))
        if parameters[0].is_cuda:
            self._pinned = staged = state.g if isinstance(self._sync, GradientSync) else state.x
            torch.cuda.cudart().cudaHostRegister(staged.ctypes.data, staged.nbytes, 0)

    def _on_gradient(self, sync: GradientSync, index: int, parameter: torch.Tensor) -> None:
        self._used[index], self._synced = True, False
        if not (self._syncing and self._overlap):
            return
        with self._timed():
            if not sync.active:
                self._transport.rounds_begun += 1
                sync.begin()
                torch.autograd.Variable._execution_engine.queue_callback(self.synchronize)
            if sync.finished[index]:
                raise RuntimeError("a gradient was accumulated twice in one backward pass: pass overlap=False")
            sync.add(index, self._run.f)

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        start = perf_counter()
        with np.errstate(over="ignore", invalid="ignore"):
            yield
        self._exchanging += perf_counter() - start

    def synchronize(self) -> None:
        """Exchange the gradients now. Only needed with ``overlap=False``, before clipping them."""
        if self._synced or not isinstance(self._sync, GradientSync):
            return
        with self._timed():
            if not self._sync.active:
                self._used |= [
                    parameter.grad is not None and bool(parameter.grad.any()) for parameter in self._parameters
                ]
                self._transport.rounds_begun += 1
                self._sync.begin()
            self._sync.end(self._run.f)
        self._wire.round += 1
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
        for parameter, view in zip(self._parameters, self._sync.gradients, strict=True):
            parameter.grad = None if flat.is_staged(parameter) or not parameter.requires_grad else view.zero_()
        self._used[:] = False

    def log(self, loss: torch.Tensor | float | None = None, **metrics: torch.Tensor | float) -> None:
        """Give the record this step's ``loss``, before ``step``; or other numbers, which it takes from rank 0."""
        if loss is not None:
            self._loss = float(loss.detach() if isinstance(loss, torch.Tensor) else loss)
        if metrics and self._journal:
            self._journal.log({name: float(value) for name, value in metrics.items()})

    def step(self, closure: Callable[[], Loss] | None = None) -> Loss | None:  # type: ignore[override]
        """One step on every rank. Returns the closure's loss."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                self.log(loss := closure())
        self._require_known_parameters()
        if self._journal:
            self._journal.before_round()
        if isinstance(self._sync, ParameterSync):
            self._transport.rounds_begun += 1
            with self._timed():
                self._sync.step(self._inner.step, self._run.f)
            self._wire.round += 1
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
        self._synced, self._loss, self._wire.nonfinite = False, math.nan, None
        self._used[:] = False
        if self._journal:
            self._journal.after_round(self._exchanging, mean_loss, nonfinite)
        self._exchanging = 0.0
        if nonfinite:
            raise _Diverged(f"the run diverged: {nonfinite}")
        return loss

    def _agree(self) -> tuple[float, str]:
        """Share which parameters were used, the losses, and who met NaN, in one small collective."""
        self._transport.purpose = "metrics"
        head = np.array([self._loss, bool(self._wire.nonfinite)], np.float32).view(np.uint8)
        mine = np.concatenate([head, np.packbits(self._used)])
        everyone = self._transport.allgather(mine, [len(mine)] * self.size).reshape(self.size, -1)
        self._used = np.unpackbits(np.bitwise_or.reduce(everyone[:, 8:]), count=len(self._used)).astype(bool)
        losses, bad = everyone[:, :8].copy().view(np.float32).T
        return float(losses.mean()), f"rank {bad.argmax()} met NaN or infinity in round {self._wire.round - 1}" * bool(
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

    def _memories(self) -> dict[str, Variable]:
        named = self._run.net.variables.named(self._run.state)
        return {f"{name}[{variable.columns.start}]": variable for name, variable in named if name != "x"}

    def state_dict(self) -> StateDict:
        """The optimizer's state and this rank's part of the algorithm's. It needs no other rank."""
        memories = {name: torch.from_numpy(variable.array) for name, variable in self._memories().items()}
        own = {"round": self._wire.round, "rank": self.rank, "size": self.size, "memories": memories}
        return self._inner.state_dict() | {"mpidec": own}

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Call it on every rank. If each loads what it saved, the run goes on bit for bit."""
        own, memories = state_dict.get("mpidec", {}), self._memories()
        self._inner.load_state_dict({name: value for name, value in state_dict.items() if name != "mpidec"})
        self._share_with_inner()
        shapes = {name: tuple(tensor.shape) for name, tensor in own.get("memories", {}).items()}
        fits = (own.get("rank"), own.get("size")) == (self.rank, self.size)
        fits &= shapes == {name: variable.array.shape for name, variable in memories.items()}
        everyone = self._transport.collect([fits, own.get("round", 0)])
        self._wire.round = everyone[0][1]
        exact = all(fit and k == self._wire.round for fit, k in everyone)
        for name, variable in memories.items():
            variable.array[...] = own["memories"][name].cpu().numpy() if exact else variable.fill
        if not exact and memories and self.rank == 0:
            warnings.warn(
                "the ranks did not each load their own state, so the algorithm's memories restart", stacklevel=2
            )

    def average_model(self) -> None:
        """After a decentralized run, give every rank the mean of all parameters and float buffers."""
        if isinstance(self._sync, ParameterSync):
            self._transport.purpose = "metrics"
            for tensor in (*self._parameters, *self._model.buffers()):
                if tensor.dtype in _DTYPES:
                    row = tensor.detach().cpu().reshape(1, -1).numpy()
                    tensor.data.copy_(
                        torch.from_numpy(average(self._run.net, row, np.empty_like(row[0]))).view(tensor.shape)
                    )

    def close(self, status: str = "round-limit") -> None:
        """Finish the record and release MPI's resources. It also happens when the script ends."""
        atexit.unregister(self._close_at_exit)
        with self._resources:
            self._transport.leave()
            while self._hooks:
                self._hooks.pop().remove()
            flat.copy_unless_same(self._views, self._parameters)
            if (pinned := self._pinned) is not None:
                self._pinned = None
                torch.cuda.cudart().cudaHostUnregister(pinned.ctypes.data)
            if journal := self._journal:
                self._journal = None
                journal.close(status)

    def _close_at_exit(self) -> None:
        crashed = "last_value" in vars(sys) and "ps1" not in vars(sys)  # an uncaught exception, outside a prompt
        self.close("failed" if crashed else "round-limit")

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is not None and not is_shared(error) and self.size > 1:
            self._resources.__exit__(kind, error, trace)  # ends the job
        self.close("round-limit" if kind is None else "failed")


def _description(
    model: torch.nn.Module, inner: torch.optim.Optimizer, defaults: Mapping[str, object]
) -> dict[str, object]:
    return {
        "problem": f"the PyTorch model {type(model).__name__}",
        "optimizer": unparse(type(inner).__name__, defaults),
        **{"rounds": None, "tol": 0.0, "exact": False},
    }
