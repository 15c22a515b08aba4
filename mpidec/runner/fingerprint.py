"""Recognising the problem and the method that a result file belongs to, so that no stale answer is returned."""

import math
import sys
import zlib
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType, MethodType
from typing import TypedDict

import numpy as np

from mpidec.objectives.regularizers import apply_prox
from mpidec.record.meter import Reading
from mpidec.record.recorder import Saved
from mpidec.runner.prepare import Prepared
from mpidec.support.errors import InputError

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_PLAIN = (bool, int, float, str)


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

    def __init__(self, run: Prepared, first: Reading | None) -> None:
        self._run, self._transport = run, run.f.net.transport
        objectives, algorithm = run.f.objectives, run.algorithm
        # The members that are looked up here are all optional.
        with self._transport.agreed():
            mine = [[getattr(f, "digest", None), _checksum(getattr(f, "sample", None))] for f in objectives]
        agents = [agent for rank in self._transport.collect(mine) for agent in rank]
        schedule = getattr(algorithm, "schedule", None)
        code = {
            "algorithm": _checksum(algorithm),
            "compressor": _checksum(getattr(algorithm, "compressor", None)),
            "schedule": _checksum(schedule),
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
        net = self._run.f.net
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
        reading = self._run.meter.read(saved.solution)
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


def _checksum(part: object) -> int:
    return zlib.crc32(repr(list(_ingredients(part, set()))).encode())


def _ingredients(part: object, seen: set[int]) -> Iterator[object]:
    """The bytecode and plain constants of a user's function or object, and of the user's code that it names."""
    if isinstance(part, _PLAIN):
        yield part
    elif isinstance(part, tuple):
        for item in part:
            yield from _ingredients(item, seen)
    elif isinstance(part, CodeType):
        yield part.co_code, part.co_names
        yield from _ingredients(part.co_consts, seen)
    elif isinstance(part, MethodType):
        yield getattr(part.__self__, "batch", None)  # a built-in model's
        yield from _ingredients(part.__func__, seen)
    elif _is_users(part) and id(part) not in seen:
        seen.add(id(part))
        if isinstance(part, FunctionType):
            named = (part.__globals__.get(name) for name in part.__code__.co_names)
            yield from _ingredients((part.__code__, part.__defaults__, *named), seen)
        else:
            bases = part.__bases__ if isinstance(part, type) else (type(part),)
            members = (value for name, value in getattr(part, "__dict__", {}).items() if not name.startswith("_"))
            yield from _ingredients((*bases, *members), seen)


def _is_users(part: object) -> bool:
    """Whether it is defined outside mpidec, Python and the installed packages."""
    name = part.__module__ if isinstance(part, type | FunctionType) else type(part).__module__
    file = getattr(sys.modules.get(name), "__file__", None) or ""  # an interactive session has none
    package = str(name).partition(".")[0]
    return package not in ("mpidec", *sys.stdlib_module_names) and "site-packages" not in file
