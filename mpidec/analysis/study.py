"""A study: a grid of jobs from one TOML file, each with a result file named after its options."""

import dataclasses
import hashlib
import itertools
import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mpidec.algorithms import DSGD, Traits
from mpidec.codecs import CODECS
from mpidec.data.sources import count_shards
from mpidec.jobs.options import OPTIONS, Job, option_name, read_toml
from mpidec.jobs.own_code import source_digests
from mpidec.jobs.parts import Parts
from mpidec.jobs.problems import LinearProblem
from mpidec.jobs.run import method_name
from mpidec.record.result import opened
from mpidec.support import limits
from mpidec.support.errors import InputError, require_number

_TARGET, _ROUNDS, _AGENTS = 1e-6, 10_000, 4
#: Options that do not change a run's result.
_INCIDENTAL = ("out", "force", "resume", "quiet", "timeout", "time_limit", "checkpoint_every", "hostfile")
_PLURALS = {f"{name}s": name for name in (*OPTIONS, "method")} | {"batches": "batch"}


def is_study(options: Mapping[str, object]) -> bool:
    return any(isinstance(value, list) for value in options.values())


@dataclass
class Run:
    """One cell of the grid. ``method`` holds the options that tell it from the others, but for the seed."""

    job: Job
    method: dict[str, object]
    target: float | None
    refusal: str | None = None
    started: bool = False

    @property
    def name(self) -> str:
        plain = ("algorithm", "compressor", "graph", "schedule")
        return ", ".join(str(value) if key in plain else f"{key} {value}" for key, value in self.method.items())

    @property
    def label(self) -> str:
        return f"{self.name}, seed {self.job.seed}"

    def status(self) -> str | None:
        """The status in its file; None if there is none that can be read."""
        try:
            with opened(str(self.job.out)) as file:
                return str(file.attrs["status"])
        except InputError:
            return None

    def is_done(self) -> bool:
        return not self.job.force and self.status() in ("converged", "round-limit", "stalled", "diverged")

    def job_to_start(self) -> Job:
        """The job, set to continue an unfinished file or to replace a damaged one."""
        self.started = True
        unfinished = not self.job.force and self.status() is not None
        return dataclasses.replace(self.job, resume=unfinished, force=not unfinished)


@dataclass
class Study:
    path: Path
    folder: Path
    runs: list[Run]

    @classmethod
    def read(cls, path: Path, flags: Mapping[str, object]) -> "Study":
        """Top-level options hold for all runs. Each ``[[runs]]`` table adds a grid that overrides some."""
        top = read_toml(path)
        try:
            blocks = top.pop("runs", [{}])
            if not (isinstance(blocks, list) and blocks and all(isinstance(block, dict) for block in blocks)):
                raise InputError("runs must be written as [[runs]] tables")
            given = {name: value for name, value in flags.items() if value is not None}
            grids = [_axes(top) | _axes(block) | _axes(given) for block in blocks]
            if (size := sum(math.prod(map(len, grid.values())) for grid in grids)) > limits.STUDY_RUNS:
                raise InputError(f"its {size:,} runs are above the limit of {limits.STUDY_RUNS:,}")
            jobs = [
                Job.of(dict(zip(g, values, strict=True))) for g in grids for values in itertools.product(*g.values())
            ]
            sizes, jobs = {job.n for job in jobs}, list(dict.fromkeys(map(_completed, jobs)))
        except InputError as error:
            raise InputError(f"{str(path)!r}: {error}") from None
        folder = Path(jobs[0].out or path.stem).expanduser()
        varying = [n for n in OPTIONS if n not in (*_INCIDENTAL, "seed") and len({vars(j)[n] for j in jobs}) > 1]
        varying = [name for name in dict.fromkeys(["algorithm", *varying]) if name != "n" or len(sizes) > 1]
        return cls(path, folder, [_run(job, varying, folder) for job in jobs])

    def prepare_folder(self) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make the folder {str(self.folder)!r}: {error.strerror}") from None
        if not os.access(self.folder, os.W_OK):
            raise InputError(f"cannot write in the folder {str(self.folder)!r}: permission denied")


def _axes(options: Mapping[str, object]) -> dict[str, list[object]]:
    axes = {}
    for key, value in options.items():
        name = option_name(_PLURALS.get(key.lower(), key))
        if value == [] or name in axes:
            raise InputError(f"{key} is {'given twice' if name in axes else 'an empty list'}")
        axes[name] = value if isinstance(value, list) else [value]
    return axes


def _completed(job: Job) -> Job:
    """The job without the axes that its method ignores, and with the study's defaults."""
    job = dataclasses.replace(job, algorithm=job.algorithm or method_name(job))
    parts = Parts.of(dataclasses.replace(job, compressor=None, schedule=None))
    algorithm, problem, traits = parts.algorithm, parts.problem, Traits.of(parts.algorithm)
    if job.compressor:
        CODECS.build(job.compressor)
    require_number("target", job.target, above=True)
    master = traits.master
    ignored = ("weights",) if traits.spanning else ("graph", "weights", "directed", "link_failure")
    changes: dict[str, object] = dict.fromkeys(ignored if master else ())
    if "compressor" not in dir(algorithm) or isinstance(algorithm, DSGD):
        changes["compressor"] = None
    if job.n is None and not job.hostfile:
        agents = job.agents or count_shards(job.data) or _AGENTS
        changes |= {"agents": agents, "n": agents + (master == "dedicated")}
    elif job.n and job.agents:
        changes["n"] = min(job.n, job.agents + (master == "dedicated"))
    if isinstance(problem, LinearProblem):
        changes |= {"rounds": job.rounds or _ROUNDS, "target": job.target or _TARGET, "reference": True}
    else:  # there is no reference solution, so the target is for the residual
        changes |= {"target": None, "tol": job.target or job.tol}
    return Job.of(job.given() | changes)


def _run(job: Job, varying: list[str], folder: Path) -> Run:
    run = Run(job, {name: vars(job)[name] for name in varying if vars(job)[name] is not None}, job.target)
    if job.tol is not None:  # then it stops on that, and the target is only for the table
        job = dataclasses.replace(job, target=None)
    identity = {name: value for name, value in job.given().items() if name not in _INCIDENTAL}
    inputs = [identity, _input_stamps(job), *source_digests(job)]
    digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
    stem = re.sub(r"[^a-z0-9]+", "-", method_name(job))[:40]
    run.job = dataclasses.replace(job, out=str(folder / f"{stem}-seed{job.seed}-{digest[:10]}.h5"))
    try:
        Parts.of(job)
    except InputError as error:
        run.refusal = f"refused: {error}"
    return run


def _input_stamps(job: Job) -> list[tuple[int, int]]:
    """So that a changed input file makes a new run."""
    stats = map(os.stat, job.input_files())
    return [(stat.st_size, stat.st_mtime_ns) for stat in stats]
