"""How long a run goes on, and what it records."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from mpidec.support import units
from mpidec.support.errors import InputError, require_integer, require_number
from mpidec.transport.base import Transport

ROUNDS = 100_000


class Progress(NamedTuple):
    """The state of a run at a pause, with the measures of its last record."""

    round: int
    rounds: int
    objective: float
    residual: float
    tol: float


@dataclass
class Settings:
    """The options of ``solve`` that do not change the iterates; it describes them. Durations become seconds."""

    rounds: int = ROUNDS
    tol: float | None = None
    out: Any = None
    force: bool = False
    resume: bool = False
    checkpoint_every: Any = None
    time_limit: Any = None
    record_every: int | None = None
    progress: Callable[[Progress], None] | None = None
    #: Stop on the error against the reference, in place of ``tol``.
    target: float | None = None
    started: float = field(default_factory=time.monotonic)
    checkpoints: bool = False

    def validate(self) -> None:
        self.rounds = ROUNDS if self.rounds is None else self.rounds
        require_integer("rounds", self.rounds, 0, 2**48)
        require_number("tol", self.tol)
        require_number("target", self.target, above=True)
        require_integer("record_every", self.record_every)
        self.out = None if self.out is None else Path(self.out).expanduser()
        off = str(self.checkpoint_every).lower() in ("off", "never", "no", "false")
        self.checkpoints = bool(self.out) and not off
        if self.checkpoint_every is not None:
            self.checkpoint_every = None if off else units.duration(self.checkpoint_every, "checkpoint_every")
        self.time_limit = math.inf if self.time_limit is None else units.duration(self.time_limit, "time_limit")

    def adopt_rank_zeros_output(self, transport: Transport) -> None:
        """Rank 0 writes the file, so a script may name it there alone. One that rank 0 lacks is refused."""
        ranks = transport.collect([self.out and str(self.out), bool(self.force), bool(self.resume), self.checkpoints])
        out, self.force, self.resume, self.checkpoints = ranks[0]
        self.out = out and Path(out)
        with transport.agreed():
            if not out and any(theirs[0] for theirs in ranks):
                raise InputError("rank 0 writes the result file, so it too must be given out=")
            if self.resume and not out:
                raise InputError("resume=True needs out=, the file to continue")
