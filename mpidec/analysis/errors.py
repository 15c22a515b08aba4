"""The error of a run that had no reference solution, found afterwards from its recorded sketches."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpidec.record.result import Result, opened
from mpidec.support.errors import InputError

#: The options that fix the problem being solved.
_PROBLEM = ("problem", "regularizer", "data", "label", "dtype")


def add_errors(results: Sequence[Result]) -> None:
    """Give each result a history of ``error``. That needs the data of those that lack one."""
    solved: dict[str, Any] = {}
    for result in (result for result in results if "error" not in result.history):
        if "job" not in result.config:
            raise InputError(f"{result.path} has no error recorded: pass reference= to solve")
        options = {name: result.config["job"].get(name) for name in _PROBLEM}
        options["agents"] = result.config["agents"] if "{agent" in str(options["data"]).lower() else 1
        if (key := json.dumps(options)) not in solved:
            solved[key] = _solve(options, result)
        objective, sketched, size = solved[key]
        if np.isfinite(result.objective) and not math.isclose(objective(result.x), result.objective, rel_tol=1e-5):
            if result.status != "diverged":
                raise InputError(f"the data of {result.path} has changed since the run")
        with opened(str(result.path)) as file:  # a live run may have been published again meanwhile
            count = len(result.history["round"]) - (result.status == "running")
            sketches, spreads = file["sketches"][:count], file["spreads"][:count]
        result.history = {name: column[:count] for name, column in result.history.items()}
        with np.errstate(over="ignore", invalid="ignore"):
            result.history["error"] = np.hypot(np.linalg.norm(sketches - sketched, axis=1), spreads) / size


def _solve(options: dict[str, Any], result: Result) -> tuple[Any, np.ndarray, float]:
    from mpidec.jobs.options import Job
    from mpidec.jobs.problems import PROBLEMS, LinearProblem
    from mpidec.jobs.run import build_algorithm, build_task
    from mpidec.objectives import REGULARIZERS
    from mpidec.record import sketch
    from mpidec.transport.base import Transport

    job = Job.of(options | {"reference": True})
    # Code that a file names is never imported just to draw it.
    ours = job.problem in PROBLEMS and (job.regularizer or "l1") in REGULARIZERS
    if not (ours and isinstance(problem := PROBLEMS.build(job.problem), LinearProblem)):
        raise InputError(f"{result.path} has no error recorded, and is not a built-in convex problem")
    task = build_task(Transport(), job, build_algorithm(job), problem)

    def objective(x: np.ndarray) -> float:
        if x.shape != task.reference.shape:
            return math.nan
        mean = np.mean([task.local(i).value(x) for i in range(options["agents"])])
        return float(mean + (task.regularizer.value(x) if task.regularizer else 0))

    sketched = sketch.sketch(task.reference, np.zeros(sketch.width(len(task.reference))))
    return objective, sketched, float(np.linalg.norm(sketched)) or 1.0
