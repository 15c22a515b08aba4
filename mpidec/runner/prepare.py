"""Everything before round 0. Bad input found on any rank becomes one error on all of them."""

import dataclasses
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from mpidec.agents import Functions, Network, Placement
from mpidec.agents.state import State
from mpidec.algorithms import ALGORITHMS, NIDS
from mpidec.algorithms.schedules import SCHEDULES
from mpidec.codecs import CODECS
from mpidec.graphs import WEIGHTS, Mixing, mixing
from mpidec.kernels import first_nonfinite_row
from mpidec.objectives import REGULARIZERS
from mpidec.record.meter import Meter, Metrics
from mpidec.record.recorder import Saved
from mpidec.runner.rehearsal import rehearse
from mpidec.runner.settings import Settings
from mpidec.support import limits
from mpidec.support.errors import InputError, require_integer
from mpidec.support.spec import parameters_of
from mpidec.transport.base import Transport

#: What must not change between a checkpoint and its continuation.
_FIXED = "algorithm parameters compressor schedule regularizer agents dimension dtype seed edges".split()  # noqa: SIM905
_SHARED_SETTINGS = ("rounds", "tol", "target", "record_every")
DEFAULT_TOL = {"float64": 1e-8, "float32": 1e-5}


@dataclass
class Task:
    """The arguments of ``solve`` that say what to solve, and how; it describes them."""

    local: Callable[[int], Any]
    x0: Any
    algorithm: Any = None
    graph: Any = None
    weights: Any = None
    agents: int | None = None
    regularizer: Any = None
    seed: int = 0
    reference: Any = None
    metrics: Metrics | None = None
    check: bool = True
    #: What ``lay_out`` gave, if the caller needed it first.
    layout: tuple[Placement, Mixing | None] | None = None
    #: Settings that suit the problem better than the usual defaults, such as a round limit.
    defaults: dict[str, Any] = dataclasses.field(default_factory=dict)
    #: More columns of the history, as a function of the round.
    annotate: Callable[[int], dict[str, float]] | None = None
    #: More entries for the recorded configuration.
    about: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclass
class Prepared:
    algorithm: Any
    f: Functions
    state: State
    meter: Meter
    config: dict[str, Any]
    annotate: Callable[[int], dict[str, float]] | None

    @property
    def stepsize(self) -> float | None:
        """The algorithm's stepsize, if it has one by that name."""
        stepsize = getattr(self.algorithm, "stepsize", None)
        return float(stepsize) if isinstance(stepsize, Real) else None

    def require_prox_was_used(self) -> None:
        """After the first round: refuse a subclass that inherits ``proximal``, but has overridden the prox away."""
        net, classes = self.f.net, type(self.algorithm).__mro__
        promiser = next((c for c in classes if "proximal" in vars(c)), classes[0])
        if net.regularized and promiser is not classes[0] and promiser.__module__.startswith("mpidec."):
            used = any(net.transport.collect(self.f.prox_was_used))
            with net.transport.agreed():
                if not used:
                    raise InputError(
                        f"{classes[0].__name__} never calls f.prox, so it would leave out l1, a constraint or "
                        "another regularizer: apply f.prox to its step, as MasterWorker.descend does"
                    )

    def activity(self) -> str:
        agents = self.f.net.local
        who = f"agent {agents[0]}" if len(agents) == 1 else f"agents {agents.start} to {agents.stop - 1}"
        who = f"agent {self.f.agent}" if self.f.agent is not None else who if agents else "the master"
        return f"in {who}, round {self.f.net.round}"


def lay_out(
    transport: Transport, algorithm: Any, graph: Any, weights: Any, agents: int | None
) -> tuple[Placement, Mixing | None]:
    """Where the agents go, and their graph. Rank 0 finds W, so both ends of an edge hold the same weight."""
    master, fields = getattr(algorithm, "master", None), None
    with transport.agreed():
        require_integer("agents", agents, 1, limits.AGENTS)
        count = int(agents or Placement.workers(transport.size, master))
        if master and (graph is not None or weights is not None):
            raise InputError(f"{type(algorithm).__name__} talks to a master, so it takes no graph or weights")
        if not master and transport.rank == 0:
            found = mixing(graph, weights, count, fit=agents is not None)
            fields = vars(found) | {"edges": found.edges.tolist(), "weights": found.weights.tolist()}
    shared = None
    if fields := transport.announce(fields):
        arrays = {"edges": np.array(fields["edges"], np.int64).reshape(-1, 2), "weights": np.array(fields["weights"])}
        shared = Mixing(**fields | arrays)
    with transport.agreed():
        return Placement(shared.agents if shared else count, transport.size, master), shared


def prepare(transport: Transport, task: Task, settings: Settings, saved: Saved | None) -> Prepared:
    """Build this rank's agents and the algorithm's state."""
    with transport.agreed():
        algorithm, regularizer = _parts(task, saved)
        require_integer("seed", task.seed, 0)
    require_agreement(transport, describe(algorithm) | {"agents": task.agents, "seed": task.seed})
    placement, weights = task.layout or lay_out(transport, algorithm, task.graph, task.weights, task.agents)
    with transport.agreed():
        x0 = _starting_point(task.x0, placement)
        reference = None if task.reference is None else _vector("reference", task.reference).astype(float)
        if reference is not None and reference.shape != x0.shape[-1:]:
            raise InputError(f"reference must have shape {x0.shape[-1:]}, not {reference.shape}")
        require_room(transport, placement, x0.shape[-1], x0.itemsize)
        net = Network(transport, placement, x0, weights, int(task.seed or 0), regularizer)
        f = Functions(net, [_objective(transport, task.local, agent) for agent in net.local])
    start = {"x0": zlib.crc32(x0.data), "reference": reference is not None, "metrics": bool(task.metrics)}
    require_agreement(transport, start | {name: str(getattr(settings, name)) for name in _SHARED_SETTINGS})

    transport.activity = lambda: "during set-up" + ("" if f.agent is None else f", in agent {f.agent}")
    first_nonfinite_row(np.zeros((1, 1)))  # all ranks start Numba at once, and only compiling takes turns
    transport.one_rank_first(lambda: _warm_up(f))
    algorithm, state = configure(algorithm, f, task.check)
    transport.one_rank_first(lambda: rehearse(algorithm, net))
    config = _config(algorithm, f, task, settings)
    if saved:
        with transport.agreed():
            _require_same_run(saved.attributes["config"], config)
    meter = Meter(f, state, reference, task.metrics, thorough=bool(settings.record_every))
    run = Prepared(algorithm, f, state, meter, config, task.annotate)
    transport.activity = run.activity
    return run


def configure(algorithm: Any, f: Functions, check: bool) -> tuple[Any, State]:
    """The algorithm with its defaults filled in and its conditions checked, and its state."""
    try:
        if hasattr(algorithm, "configure"):
            algorithm = algorithm.configure(f, f.net)
    except InputError as error:  # it follows from constants that all ranks have
        error.shared = True
        raise
    with f.net.transport.agreed():
        if check and hasattr(algorithm, "check"):
            algorithm.check(f, f.net)
        state = algorithm.init(f.net)
        if not isinstance(getattr(state, "x", None), np.ndarray):
            raise InputError(f"{type(algorithm).__name__}.init must return a State that has the iterate x")
    return algorithm, state


def require_room(transport: Transport, placement: Placement, d: int, itemsize: int) -> None:
    """Refuse a job whose vectors cannot fit on this host: about four for each agent and six for each rank."""
    here = [rank for rank, host in enumerate(transport.hosts) if host == transport.hosts[transport.rank]]
    agents = sum(placement.counts[rank] for rank in here)
    limits.require_memory((4 * agents + 6 * len(here)) * d * itemsize, f"dimension {d:,} with {agents} agent(s)")


def _parts(task: Task, saved: Saved | None) -> tuple[Any, Any]:
    algorithm = NIDS() if task.algorithm is None else ALGORITHMS.coerce(task.algorithm)
    regularizer = REGULARIZERS.coerce(task.regularizer)
    for kind, part, members in (
        ("algorithm", algorithm, ("init", "step")),
        ("regularizer", regularizer, ("value", "prox")),
    ):
        if part is not None and (missing := [name for name in members if not hasattr(part, name)]):
            raise InputError(f"the {kind} {part!r:.60} lacks the method {missing[0]}")
    if regularizer is not None and not getattr(algorithm, "proximal", False):
        raise InputError(
            f"{type(algorithm).__name__} has no proximal step, so it cannot take l1, a constraint or another "
            "regularizer: use nids, extra, lead or dore"
        )
    if saved and saved.attributes["config"]["algorithm"] == ALGORITHMS.name_of(algorithm):
        resolved = saved.attributes["config"]["parameters"]
        unset = [name for name, value in parameters_of(algorithm).items() if value is None]
        # Numbers only: text could name code, and a file must never choose what runs.
        if defaults := {name: resolved[name] for name in unset if isinstance(resolved.get(name), int | float)}:
            algorithm = dataclasses.replace(algorithm, **defaults)
    return algorithm, regularizer


def _vector(name: str, values: Any) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} must be a vector, but its rows differ in length") from None
    if array.dtype.kind not in "fiub" or array.size == 0 or array.ndim == 0:
        raise InputError(f"{name} must be a vector of real numbers, not {array.dtype} of shape {array.shape}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity")
    return np.ascontiguousarray(array, np.float32 if array.dtype == np.float32 else np.float64)


def _starting_point(values: Any, placement: Placement) -> np.ndarray:
    x0 = _vector("x0", values)
    if x0.ndim != 1 and (placement.master or x0.shape[:-1] != (placement.agents,)):
        rows = "" if placement.master else f", or a row for each of the {placement.agents} agents"
        raise InputError(f"x0 must be a vector{rows}, not of shape {x0.shape}")
    limits.require_dimension(x0.shape[-1], "x0")
    return x0


def _objective(transport: Transport, local: Any, agent: int) -> Any:
    if not callable(local):
        raise InputError(f"local must be a function from an agent's number to its objective, not {local!r:.60}")
    transport.activity = lambda: f"while building agent {agent}"
    objective = local(agent)
    if not (hasattr(objective, "value") and hasattr(objective, "grad")):
        raise InputError(f"local({agent}) must return an objective such as Smooth(...), not {objective!r:.60}")
    return objective


def _warm_up(f: Functions) -> None:
    if f.objectives and hasattr(f.objectives[0], "warm_up"):
        f.objectives[0].warm_up(f.net.dtype)


def require_agreement(transport: Transport, values: dict[str, Any]) -> None:
    """Refuse ranks that were given different values."""
    everyone = transport.collect({name: zlib.crc32(repr(value).encode()) for name, value in values.items()})
    with transport.agreed():
        for rank, theirs in enumerate(everyone):
            for name in (name for name in values if theirs[name] != everyone[0][name]):
                raise InputError(f"all ranks must pass the same {name}, but ranks 0 and {rank} differ")


def describe(algorithm: Any) -> dict[str, Any]:
    """The algorithm as the configuration records it."""
    return {
        "algorithm": ALGORITHMS.name_of(algorithm),
        "parameters": {k: v for k, v in parameters_of(algorithm).items() if k not in ("compressor", "schedule")},
        "compressor": CODECS.describe(getattr(algorithm, "compressor", None)),
        "schedule": SCHEDULES.describe(getattr(algorithm, "schedule", None)),
    }


def base_config(algorithm: Any, net: Network, graph: Any, weights: Any) -> dict[str, Any]:
    """The recorded configuration that follows from the algorithm and the network."""
    master, codec = net.placement.master, getattr(algorithm, "compressor", None)
    scope = "block" if hasattr(codec, "block") else "shard" if master == "sharded" else "vector"
    return describe(algorithm) | {
        "compressor_scope": scope if net.compressed else None,
        "regularizer": REGULARIZERS.describe(net.regularizer),
        "graph": None if master else _name(graph, "ring" if weights is None or weights in WEIGHTS else "of W"),
        "weights": None if master else _name(weights, "metropolis"),
        "agents": net.agents,
        "ranks": net.transport.size,
        "dimension": net.d,
        "dtype": net.dtype.name,
        "seed": net.seed,
        "edges": None if master else f"{len(net.mixing.edges)}:{zlib.crc32(net.mixing.edges.tobytes()):08x}",
        "lambda_min": None if master else net.mixing.lambda_min,
        "gap": None if master else net.mixing.gap,
        "bandwidth": net.transport.bandwidth,
    }


def _name(given: Any, default: str) -> str:
    return default if given is None else given if isinstance(given, str) else "given"


def _config(algorithm: Any, f: Functions, task: Task, settings: Settings) -> dict[str, Any]:
    net, config = f.net, base_config(algorithm, f.net, task.graph, task.weights)
    stochastic = f.constants.stochastic
    notes = []
    if getattr(algorithm, "schedule", None) is None and (net.agents > 1 or net.compressed or stochastic):
        if stochastic or not getattr(algorithm, "exact", True):
            cause = "With mini-batches, " + config["algorithm"] if stochastic else config["algorithm"]
            notes.append(f"{cause} at a fixed stepsize only reaches a neighbourhood of the solution.")
    return config | {
        "problem": "the user's objective",
        "rounds": int(settings.rounds),
        "tol": DEFAULT_TOL[net.dtype.name] if settings.tol is None else float(settings.tol),
        "record_every": settings.record_every and int(settings.record_every),
        "checkpoints": settings.checkpoints,
        "reference": task.reference is not None,
        "exact": not notes,
        **task.about,
        "notes": notes + task.about.get("notes", []),
    }


def _require_same_run(before: dict[str, Any], now: dict[str, Any]) -> None:
    for name in (*_FIXED, "batch"):
        if before.get(name) != now.get(name):
            raise InputError(f"cannot resume: {name} was {before.get(name)}, and is now {now.get(name)}")
    if now["gap"] and not np.allclose([now["gap"], now["lambda_min"]], [before["gap"], before["lambda_min"]]):
        raise InputError("cannot resume: the mixing weights have changed")
