"""A run's record: its history, its ledger and its checkpoints, and the file that they go to."""

import json
import platform
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mpidec import __version__
from mpidec.errors import InputError, WriteError
from mpidec.network import Functions
from mpidec.record.checkpoint import Checkpointer
from mpidec.record.file import ResultFile, running_writer
from mpidec.record.layout import DIAGNOSTICS
from mpidec.record.ledger import Ledger, Tables
from mpidec.record.result import Result, opened, read_attributes, read_tables, write_contents
from mpidec.state import State
from mpidec.threads import blas_threads
from mpidec.transport import library
from mpidec.transport.base import Transport


@dataclass
class Saved:
    """The file that a run continues. Only rank 0 has the tables."""

    attributes: dict[str, Any]
    round: int
    #: What the driver stored with the checkpoint, or None if there is no checkpoint.
    progress: dict[str, Any] | None
    tables: Tables = field(default_factory=dict)

    @classmethod
    def read(cls, transport: Transport, path: Path) -> "Saved":
        tables, shared = {}, None
        with transport.agreed():
            if transport.rank == 0:
                with opened(path) as file:
                    attributes, tables = read_attributes(file), read_tables(file)
                    tables |= {name: file[name][()] for name in DIAGNOSTICS if name in file}
                    progress = json.loads(file["checkpoint"].attrs["progress"]) if "checkpoint" in file else None
                if pid := running_writer(attributes):
                    raise InputError(f"{str(path)!r} is still being written, by process {pid}")
                del attributes["format_version"]
                shared = attributes, int(tables["history/round"][-1]), progress
        attributes, k, progress = transport.announce(shared)
        return cls(attributes, k, progress, tables)

    def result(self, transport: Transport, path: Path) -> Result:
        """The file's run as it stands, on every rank."""
        config = self.attributes["config"]
        x = np.empty(config["dimension"], config["dtype"])
        if transport.rank == 0:
            with opened(path) as file:
                x[:] = file["solution"]
        transport.broadcast(x)
        return _shared_result(transport, x, self.attributes, self.tables, path)


class Recorder:
    """Every rank makes the same calls in the same order; values matter on rank 0 alone."""

    def __init__(
        self,
        f: Functions,
        state: State,
        config: dict[str, Any],
        out: Path | None,
        overwrite: bool,
        saved: Saved | None = None,
    ) -> None:
        self._transport = transport = f.net.transport
        self.config, self._out = config, out
        self._earlier = saved.tables if saved else {}
        self.ledger = Ledger(f, self._earlier)
        self._checkpointer = Checkpointer(f.net, state) if out else None
        self._threads = transport.collect(blas_threads())
        self._versions = _versions(transport)
        self.history: dict[str, list[Any]] = {
            name.removeprefix("history/"): list(table)
            for name, table in self._earlier.items()
            if name.startswith("history/") or name in DIAGNOSTICS
        }
        self._file = None
        if out and transport.rank == 0:
            self._file = ResultFile(out, overwrite)
            transport.on_failure = self._file.mark_failed

    def restore(self) -> None:
        """Load the file's checkpoint into the state."""
        assert self._checkpointer and self._out
        if self._file:
            with opened(self._out) as file:
                self._checkpointer.restore(file["checkpoint"])
        else:
            self._checkpointer.restore(None)

    def take_over(self) -> None:
        """Mark the file as running again."""
        with self._transport.agreed():
            if self._file:
                self._file.take_over()

    def add(self, k: int, values: Mapping[str, Any]) -> None:
        """Append a record after ``k`` rounds."""
        self.ledger.collect()
        self.note(k, values)

    def note(self, k: int, values: Mapping[str, Any]) -> None:
        """Append a record with the counters as last collected. A metric that a record lacks is NaN."""
        if self._transport.rank == 0:
            count = len(self.history.get("round", ()))
            values = {"round": k, **self.ledger.entry(), **values}
            for name in {**self.history, **values}:
                if name not in self.history:
                    self.history[name] = [np.nan] * count
                self.history[name].append(values.get(name, np.nan))

    def drop(self) -> None:
        """Forget the last record."""
        if self._transport.rank == 0:
            self.ledger.drop_entry()
            for column in self.history.values():
                column.pop()

    def _contents(self, status: str, reason: str) -> tuple[dict[str, Any], Tables]:
        if self._transport.rank:
            return {}, {}
        tables = {n if n in DIAGNOSTICS else f"history/{n}": np.array(c) for n, c in self.history.items()}
        tables |= self.ledger.tables()
        for name, now in (("ranks/hosts", self._transport.hosts), ("ranks/blas_threads", self._threads)):
            tables[name] = np.array([*now, *self._earlier.get(name, ())[len(now) :]])
        attributes: dict[str, Any] = {
            "status": status,
            "reason": reason,
            "config": self.config,
            "versions": self._versions,
        }
        if self._transport.bandwidth:
            attributes["emulated_bandwidth"] = self._transport.bandwidth
        return attributes, tables

    def publish(self, status: str, reason: str, x: np.ndarray, progress: dict[str, Any] | None) -> None:
        """Write the file, if there is one, and with a checkpoint if ``progress`` is given."""
        if not (checkpointer := self._checkpointer):
            return
        self._transport.purpose = "checkpoint"

        def collectives() -> Iterator[Any]:
            yield from checkpointer.gathered() if progress is not None else ()
            self.ledger.collect()  # so that the file counts its own checkpoint

        tiles = collectives()
        with self._transport.agreed():
            try:
                if self._file:
                    with self._file.new_version() as file:
                        if progress is not None:
                            group = file.create_group("checkpoint")
                            group.attrs["progress"] = json.dumps(progress)
                            checkpointer.write(group, tiles)
                        _exhaust(tiles)
                        self._fill(file, status, reason, x)
            except (InputError, WriteError):
                _exhaust(tiles)  # the other ranks are still sending
                raise
            _exhaust(tiles)

    def publish_alone(self, status: str, reason: str, x: np.ndarray) -> None:
        """Write the file without a checkpoint, and without the other ranks."""
        if self._file:
            with self._file.new_version() as file:
                self._fill(file, status, reason, x)

    def _fill(self, file: Any, status: str, reason: str, x: np.ndarray) -> None:
        attributes, tables = self._contents(status, reason)
        write_contents(file, attributes, {"solution": x, **tables})

    def result(self, status: str, reason: str, x: np.ndarray) -> Result:
        """The run's outcome, on every rank."""
        self._transport.on_failure = lambda report: None
        path = self._transport.announce(self._file and str(self._file.path))
        return _shared_result(self._transport, x, *self._contents(status, reason), path and Path(path))


def _exhaust(tiles: Any) -> None:
    for _ in tiles:
        pass


def _shared_result(
    transport: Transport, x: np.ndarray, attributes: dict[str, Any], tables: Tables, path: Path | None
) -> Result:
    if transport.size > 1:
        tables = {name: table for name, table in tables.items() if name not in DIAGNOSTICS}
        shapes = {name: (table.dtype.str, table.shape, table.nbytes) for name, table in tables.items()}
        attributes, shapes = transport.announce([attributes, shapes])
        packed = np.empty(sum(size for _, _, size in shapes.values()), np.uint8)
        if transport.rank == 0:
            packed.data[:] = b"".join(table.tobytes() for table in tables.values())
        transport.broadcast(packed)
        parts = np.split(packed, np.cumsum([size for _, _, size in shapes.values()]))
        tables = {
            name: part.copy().view(dtype).reshape(shape)
            for (name, (dtype, shape, _)), part in zip(shapes.items(), parts, strict=False)
        }
    return Result.assemble(x, attributes, tables, path)


def _versions(transport: Transport) -> dict[str, str]:
    versions = {"mpidec": __version__, "python": platform.python_version(), "machine": platform.machine()}
    for name in ("numpy", "numba", "scipy", "networkx", "zstandard", "h5py", "mpi4py", "torch"):
        if name in sys.modules:
            versions[name] = str(sys.modules[name].__version__)
    if transport.library:
        versions |= {"mpi": transport.library, "libmpi": str(library.loaded_path())}
    return versions
