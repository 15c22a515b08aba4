"""From a job's options to a finished run."""

import dataclasses
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mpidec.algorithms import ALGORITHMS
from mpidec.algorithms.schedules import SCHEDULES
from mpidec.codecs import CODECS, Identity
from mpidec.jobs.options import Job
from mpidec.jobs.problems import PROBLEMS
from mpidec.jobs.reference import reference_solution
from mpidec.objectives import REGULARIZERS
from mpidec.record.result import Result
from mpidec.runner.api import drive
from mpidec.runner.prepare import Task, lay_out
from mpidec.runner.settings import ROUNDS, Progress, Settings
from mpidec.support.errors import InputError, require_integer
from mpidec.support.spec import choose, parse, unparse
from mpidec.transport.base import Transport
from mpidec.transport.session import connect


def run(**options: Any) -> Result:
    """Run a job from Python, with the options of ``mpidec run``. No file is written unless ``out`` is given.

    Examples
    --------
    >>> import mpidec as md
    >>> md.run(data="diabetes", problem="least-squares:l2=0.1", algorithm="dore", agents=4).status
    'converged'
    """
    job = Job.of(options)
    if job.n or job.hostfile:
        raise InputError("a Python call cannot start ranks: use agents=, and start the script with mpirun")
    with connect(None, job.timeout, job.bandwidth) as transport:
        return run_job(transport, job)


def run_job(
    transport: Transport, job: Job, progress: Callable[[Progress], None] | None = None, started: float | None = None
) -> Result:
    """Run a job on an open transport."""
    with transport.agreed():
        algorithm, problem = build_algorithm(job), build_problem(job)
        if job.out and os.path.exists(job.out) and any(os.path.samefile(job.out, file) for file in job.input_files()):
            raise InputError(f"--out {job.out!r} is the job's own input file")
    shared = ("tol", "out", "force", "resume", "checkpoint_every", "time_limit", "record_every", "target")
    settings = Settings(
        ROUNDS if job.rounds is None else job.rounds, progress=progress, **{n: getattr(job, n) for n in shared}
    )
    settings.started = started or settings.started

    def make_task() -> Task:
        task = build_task(transport, job, algorithm, problem)
        for name, value in task.defaults.items():
            if getattr(job, name) is None:
                setattr(settings, name, value)
        return task

    return drive(transport, make_task, settings)


def build_algorithm(job: Job) -> Any:
    """The job's algorithm, with its compressor and schedule."""
    algorithm = ALGORITHMS.build(job.algorithm)
    fields = {field.name for field in dataclasses.fields(algorithm)} if dataclasses.is_dataclass(algorithm) else set()
    for name, catalogue in (("compressor", CODECS), ("schedule", SCHEDULES)):
        if (text := getattr(job, name)) is None:
            continue
        part = catalogue.build(text)
        if name in fields:
            algorithm = dataclasses.replace(algorithm, **{name: part})
        elif not isinstance(part, Identity):
            others = "; lead and choco compress on a graph, and dore with a master" if name == "compressor" else ""
            raise InputError(f"{ALGORITHMS.name_of(algorithm)} takes no {name}{others}")
    return algorithm


def build_problem(job: Job) -> Any:
    """The job's problem. A user's ``module.Name`` that makes a PyTorch model stands for training it."""
    name, parameters = parse(job.problem)
    found = PROBLEMS.find(name)
    if "." in name and any(base.__module__ == "torch.nn.modules.module" for base in getattr(found, "__mro__", ())):
        return PROBLEMS.build(unparse("network", {"model": name, **parameters}))
    return PROBLEMS.build(job.problem)


def build_task(transport: Transport, job: Job, algorithm: Any, problem: Any) -> Task:
    """Place the agents and load their data."""
    with transport.agreed():
        dtype = choose("dtype", job.dtype or getattr(problem, "dtype", "float64"), ("float64", "float32"))
        require_integer("batch", job.batch)
        require_integer("seed", job.seed, 0)
    placement, mixing = lay_out(transport, algorithm, job.graph, job.weights, job.agents)
    if hasattr(problem, "task"):
        task = problem.task(transport, placement, job, dtype, algorithm)
    else:
        with transport.agreed():
            task = _users_task(problem, placement.agents, job, dtype)
    if job.reference or job.target:
        task.reference = reference_solution(transport, placement, task)
    about = {
        "problem": PROBLEMS.describe(problem),
        **{name: getattr(job, name) for name in ("data", "test_data", "split", "batch", "target")},
        "job": job.anchored().given(),
    }
    task.about = about | task.about
    return dataclasses.replace(
        task,
        algorithm=task.algorithm or algorithm,
        graph=job.graph,
        weights=job.weights,
        layout=(placement, mixing),
        seed=job.seed,
        check=job.check,
    )


def _users_task(problem: Any, agents: int, job: Job, dtype: str) -> Task:
    if not (hasattr(problem, "local") and hasattr(problem, "x0")):
        raise InputError(f"problem {job.problem} needs an attribute x0 and a method local(agent, agents)")
    if unused := [name for name in ("data", "test_data", "label", "batch") if getattr(job, name)]:
        raise InputError(
            f"problem {job.problem} brings its own data, so --{unused[0].replace('_', '-')} does not apply"
        )
    regularizer = REGULARIZERS.coerce(job.regularizer) or getattr(problem, "regularizer", None)
    x0 = np.asarray(problem.x0, dtype if job.dtype else None)
    return Task(lambda agent: problem.local(agent, agents), x0, regularizer=regularizer)


def unused_name(job: Job) -> str:
    """``nids.h5``, or else ``nids-2.h5`` and so on."""
    stem = job.algorithm.partition(":")[0].strip().rpartition(".")[2].lower()
    names = (f"{stem}{f'-{i}' * (i > 1)}.h5" for i in itertools.count(1))
    return next(name for name in names if not Path(name).exists())
