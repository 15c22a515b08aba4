"""Recognising the problem and the method that a result file belongs to, so that no stale answer is returned."""

import math
import sys
import zlib
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from mpidec.objectives.linear import LinearModel
from mpidec.objectives.regularizers import apply_prox
from mpidec.objectives.smooth import digest_of, sampler_of
from mpidec.record.meter import Meter, Reading
from mpidec.record.saved import Saved
from mpidec.runner.run import Run
from mpidec.support.code_checksum import code_checksum
from mpidec.support.errors import InputError

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


class Prints(TypedDict):
    """What the file keeps. Any f_i has a value and a gradient, so those stand for a user's functions."""

    digests: list[str | None]
    #: Each agent's value and squared gradient norm at the start, and at the file's solution.
    start: list[list[float]]
    end: list[list[float]]
    regularizer: list[float]
    #: Checksums of the user's own code, by the Python version whose bytecode they are of.
    code: dict[str, dict[str, int]]


class Fingerprint:
    """Every rank makes the same calls; the values are on rank 0."""

    def __init__(self, run: Run, meter: Meter, first: Reading | None) -> None:
        self._run, self._meter, self._transport = run, meter, run.transport
        with self._transport.agreed():
            mine = [
                [digest_of(f), f.batch if isinstance(f, LinearModel) else code_checksum(sampler_of(f))]
                for f in run.f.objectives
            ]
        agents = [agent for rank in self._transport.collect(mine) for agent in rank]
        code = {
            "algorithm": code_checksum(run.algorithm),
            "compressor": code_checksum(run.traits.compressor),
            "schedule": code_checksum(run.traits.schedule),
            "graph": code_checksum(run.task.graph.graph) if callable(run.task.graph.graph) else 0,
            "way of sampling gradients": zlib.crc32(repr([sampler for _, sampler in agents]).encode()),
        }
        self._prints = Prints(
            digests=[digest for digest, _ in agents],
            start=first.agents.tolist() if first else [],
            end=[],
            regularizer=self._probe_regularizer() if first else [],
            code={_PYTHON: code},
        )

    def _probe_regularizer(self) -> list[float]:
        """What the prox makes of a random vector at several scales. A constraint has no value to go by."""
        net = self._run.net
        if net.regularizer is None:
            return []
        v = np.random.default_rng(0).standard_normal((net.d,)).astype(net.dtype)
        points = (apply_prox(net.regularizer, scale * v, 1.0) for scale in (1e-3, 1.0, 1e3, 1e6))
        return [float(np.abs(point).sum(dtype=float)) for point in points]

    def at(self, solution: Reading | None) -> Prints:
        """The prints for a file whose solution has this reading."""
        return {**self._prints, "end": solution.agents.tolist() if solution else []}

    def require_same_problem(self, saved: Saved) -> None:
        """Refuse a file that was made with other data, functions, regulariser or start."""
        if not saved.round:
            return
        reading = self._meter.read(saved.solution)
        with self._transport.agreed():
            if reading and (changed := self._difference(saved, reading)):
                raise InputError(
                    f"cannot resume: {changed} has changed since the file was written. "
                    "Choose another file, or start again with --force (force=True in Python)"
                )

    def _difference(self, saved: Saved, reading: Reading) -> str | None:
        now, then = self.at(reading), saved.fingerprint
        if then is None:  # a file of mpidec 0.1.0, which has digests in its checkpoint and the last objective
            digests = saved.progress["fingerprint"][0] if saved.progress else now["digests"]
            objective = saved.tables["history/objective"][-1]
            same = digests == now["digests"] and _close([objective], [reading.objective])
            return None if same else "the data, a function or the regularizer"
        if not _close(then["regularizer"], now["regularizer"]):
            return "the regularizer"
        for agent, start in enumerate(now["start"]):
            # At the solution a gradient is what is left after cancellation, so its first size sets the slack.
            slack = 1e-13 * abs(start[0]), 1e-13 * math.sqrt(start[1])
            before, after = ([value, math.sqrt(square)] for value, square in (then["end"][agent], now["end"][agent]))
            same_data = then["digests"][agent] == now["digests"][agent]
            if not (same_data and _close(then["start"][agent], start) and _close(before, after, slack)):
                return f"the data or function of agent {agent}, its penalty, or x0,"
        return None

    def require_same_method(self, saved: Saved) -> None:
        """Refuse to pass off a finished file as the work of code that has been edited since.

        A run that goes on is not held to this, as the edit may mend what stopped it.
        """
        with self._transport.agreed():
            if saved.fingerprint and self._transport.rank == 0:
                now = self._prints["code"][_PYTHON]
                for part, checksum in saved.fingerprint["code"].get(_PYTHON, {}).items():
                    if now.get(part) != checksum:
                        raise InputError(
                            f"cannot resume: the run is finished, and the {part} has changed since. "
                            "Choose another file, or start again with --force (force=True in Python)"
                        )


def _close(a: Sequence[float], b: Sequence[float], slack: Sequence[float] | float = 0.0) -> bool:
    return len(a) == len(b) and np.allclose(a, b, rtol=1e-11, atol=np.nan_to_num(slack), equal_nan=True)
