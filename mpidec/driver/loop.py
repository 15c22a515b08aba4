"""Rounds, and the pauses between them at which all ranks agree on what comes next."""

import dataclasses
import math
import signal
import time
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from mpidec.driver.judge import Judge
from mpidec.driver.prepare import Prepared
from mpidec.driver.settings import Progress, Settings
from mpidec.errors import InputError
from mpidec.network.ports import MASTER
from mpidec.record import sketch
from mpidec.record.meter import Reading
from mpidec.record.recorder import Recorder, Saved
from mpidec.record.result import Result
from mpidec.signals import Signals

_STATUSES = ("running", "converged", "round-limit", "interrupted", "diverged")

#: Ranks meet about this often, in seconds, to notice signals, NaNs and the time.
_PULSE = 0.25


def checkpoint_interval(cost: float) -> float:
    """The default seconds between checkpoints, given what the last one took: they cost at most 1%."""
    return max(5.0, 100 * cost)


@dataclass
class _Order:
    """What rank 0 decides at a pause."""

    status: int = 0
    save: int = 0
    until: int = 0
    next_record: int = 0


class Loop:
    """Drives a prepared run to its end."""

    def __init__(self, run: Prepared, settings: Settings, saved: Saved | None, signals: Signals) -> None:
        self._run, self._settings, self._signals = run, settings, signals
        self._net, self._transport = run.f.net, run.f.net.transport
        self._root, self._tol = self._transport.rank == 0, settings.target or run.config["tol"]
        self._saved = saved if saved and saved.progress else None
        self._recorder = Recorder(
            run.f, run.state, run.config, settings.out, settings.force or bool(saved), self._saved
        )
        #: Sketches can read low, so they must show half the tolerance.
        self._caution = run.config["caution"] * (1 if self._net.d <= sketch.EXACT_DIMENSION else 2)
        self._next_record, self._stride = 0, 1
        self._round_seconds = self._save_seconds = 0.0
        self._saved_at = time.monotonic()
        self._reason, self._recorded = "", False
        self._reading: Reading | None = None
        self._judge: Judge
        self._fingerprint: list[Any] = []

    def run(self) -> Result:
        order = self._begin()
        while not order.status:
            self._advance(order.until)
            start = perf_counter()
            order = self._pause()
            if order.save:
                self._save("running")
            self._recorder.ledger.pausing += perf_counter() - start
        status = _STATUSES[order.status]
        return self._recorder.result(status, self._reason, self._save(status))

    def verify(self) -> Reading | None:
        """Measure the start, and refuse a checkpoint that was made with other data."""
        transport, objectives = self._transport, self._run.f.objectives
        with transport.agreed():
            digests = [getattr(f, "digest", None) for f in objectives if self._settings.out]
            self._run.meter.try_functions()
        digests = [digest for part in transport.collect(digests) for digest in part]
        first = self._run.meter.read()
        with transport.agreed():
            if first:
                self._judge = Judge.at_start(first, getattr(self._run.algorithm, "stepsize", None))
                self._fingerprint = [digests, first.agents.tolist()]
            if first and self._saved and self._saved.progress:
                _require_same_data(self._saved.progress["fingerprint"], self._fingerprint)
                distance, self._judge = self._judge.first_distance, Judge(**self._saved.progress["judge"])
                if self._run.config["reference"] and self._saved.attributes["config"]["reference"]:
                    if not math.isclose(distance, self._judge.first_distance, rel_tol=1e-6):
                        raise InputError("the reference solution has changed since the checkpoint")
                self._judge.first_distance = distance
        return first

    def _begin(self) -> _Order:
        """Claim the file, or take up the state that it holds."""
        first, saved = self.verify(), self._saved
        self._transport.open_connections()
        if not (saved and saved.progress):
            order = self._pause(first)
            if not order.status and self._settings.out:
                self._save("running")
            return order
        self._recorder.restore()
        self._recorder.take_over()
        self._recorder.drop()
        if scheduled := saved.progress["scheduled"]:
            self._recorder.add(saved.round, scheduled)
        self._net.round = saved.round
        self._next_record = saved.progress["judge"]["next_record"]
        return _Order(until=saved.round + 1)

    def _advance(self, until: int) -> None:
        net, f, state, step = self._net, self._run.f, self._run.state, self._run.algorithm.step
        ledger, first = self._recorder.ledger, net.round
        ledger.start_rounds()
        start = perf_counter()
        for f.watching, rounds in ((False, range(first, until - 1)), (True, [until - 1])):  # noqa: B020
            for k in rounds:
                net.round = k
                step(state, f, k)
        seconds = perf_counter() - start
        ledger.stop_rounds()
        ledger.stepping += seconds
        net.round, self._round_seconds = until, seconds / (until - first)

    def _pause(self, first: Reading | None = None) -> _Order:
        net, transport, k = self._net, self._transport, self._net.round
        transport.purpose = "metrics"
        self._reading = None
        if k == self._next_record or k == self._settings.rounds:
            self._reading = first if k == 0 else self._run.meter.read()
            self._recorder.add(k, self._values(self._reading))
        flags = np.array([self._signals.received, *(net.nonfinite or (-1, 0))])
        flags = transport.gather(flags, [3] * transport.size).reshape(-1, 3)
        order = self._decide(flags) if self._root else _Order()
        orders = np.array([order.status, order.save, order.until, order.next_record])
        transport.broadcast(orders)
        order = _Order(*orders.tolist())
        self._recorded, self._next_record = k in (self._next_record, self._settings.rounds), order.next_record
        return order

    def _values(self, reading: Reading | None) -> dict[str, Any]:
        if reading is None:
            return {}
        stationarity, disagreement = self._judge.relative(reading)
        values = {"objective": reading.objective, "stationarity": stationarity, "disagreement": disagreement}
        if self._run.config["reference"]:
            values["error"] = reading.distance / self._judge.first_distance
        if self._run.annotate:
            values |= self._run.annotate(self._net.round)
        return values | reading.extras | {"sketches": reading.sketch.tolist(), "spreads": reading.disagreement}

    def _residual(self, values: dict[str, Any]) -> float:
        """What must fall below the tolerance."""
        if self._settings.target:
            return values["error"]
        return max(values["stationarity"], values["disagreement"]) * self._caution

    def _decide(self, flags: np.ndarray) -> _Order:
        settings, k, now = self._settings, self._net.round, time.monotonic()
        status, self._reason = self._verdict(flags)
        left = settings.time_limit - (now - settings.started) - self._save_seconds
        if status == "running" and k:
            if number := flags[:, 0].max():
                status, self._reason = "interrupted", f"stopped by {signal.Signals(number).name}"
            elif left < self._round_seconds:
                status, self._reason = "interrupted", "the time limit was reached"
        every = settings.checkpoint_every
        if every is None:
            every = checkpoint_interval(self._save_seconds)
        save = status == "running" and settings.out and k and now - self._saved_at >= every
        seconds = min(_PULSE, left, every)
        self._stride = max(1, min(int(seconds / max(self._round_seconds, 1e-9)), 8 * self._stride))
        if settings.progress and self._recorder.history["round"]:
            last = {name: column[-1] for name, column in self._recorder.history.items()}
            settings.progress(Progress(k, settings.rounds, last["objective"], self._residual(last), self._tol))
        until = min(k + self._stride, self._judge.next_record, settings.rounds)
        return _Order(_STATUSES.index(status), bool(save), until, self._judge.next_record)

    def _verdict(self, flags: np.ndarray) -> tuple[str, str]:
        k, reading, last = self._net.round, self._reading, self._net.round == self._settings.rounds
        found = sorted((int(r), int(agent) == MASTER, int(agent)) for _, r, agent in flags if r >= 0)
        if not found and reading and (bad := np.isnan(reading.agents[:, 0]) | ~np.isfinite(reading.agents[:, 1])).any():
            found = [(k, False, int(bad.argmax()))]
        if found:
            who = "the master" if found[0][1] else f"agent {found[0][2]}"
            return "diverged", f"{who} met NaN or infinity in round {found[0][0]}"
        if reading is None:
            return "running", ""
        if cause := self._judge.divergence(reading, last):
            return "diverged", f"{cause} by round {k}; try a smaller stepsize"
        residual = self._residual(self._values(reading))
        if k == self._judge.next_record:
            self._judge.schedule(k, reading, residual, self._tol, self._settings.record_every)
        if k and residual < self._tol:
            measures = "the error is" if self._settings.target else "stationarity and disagreement are"
            return "converged", f"{measures} below {self._tol:g}"
        return ("round-limit" if last else "running"), ""

    def _save(self, status: str) -> np.ndarray:
        """Publish the run as it stands, with a last record that is taken at the solution itself."""
        start, recorder, meter, k = time.monotonic(), self._recorder, self._run.meter, self._net.round
        self._transport.purpose = "checkpoint"
        x = meter.solution()
        scheduled = self._values(self._reading) if self._root and self._judge.last_record == k else {}
        scheduled = self._transport.announce(bool(scheduled)) and (scheduled or {"round": k})
        reading = self._reading if self._recorded and meter.reads_at_solution else meter.read(x)
        if self._recorded:
            recorder.drop()
        recorder.add(k, self._values(reading))
        progress = None
        if self._settings.checkpoints and k and status != "diverged":
            judge = dataclasses.asdict(self._judge) if self._root else None
            progress = {"judge": judge, "scheduled": scheduled, "fingerprint": self._fingerprint}
        recorder.publish(status, self._reason, x, progress)
        if status == "running":  # the history goes on as if there had been no checkpoint
            recorder.drop()
            if scheduled:
                recorder.add(k, scheduled)
        self._saved_at = time.monotonic()
        self._save_seconds = self._saved_at - start
        return x


def _require_same_data(saved: list[Any], now: list[Any]) -> None:
    """Compare each agent's digest, and its value and gradient norm at the start, which any f_i has."""
    for agent, (old, new, before, after) in enumerate(zip(saved[0], now[0], saved[1], now[1], strict=True)):
        if old != new or not all(map(_close, before, after)):
            raise InputError(f"the data or function of agent {agent}, or x0, has changed since the checkpoint")


def _close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=1e-11) or (math.isnan(a) and math.isnan(b))
