"""A run's outcome, and its place in the file. Nothing here needs MPI or Numba."""

import contextlib
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np

from mpidec.record.layout import DATASETS, FORMAT_VERSION, Json
from mpidec.support.errors import InputError
from mpidec.support.files import require_file

GROUPS = ("history", "traffic", "edges", "ranks", "bookkeeping")
JSON_ATTRIBUTES = ("config", "versions")


@dataclass(repr=False, eq=False)
class Result:
    """What ``solve`` returns on every rank, and what ``load`` reads.

    Attributes
    ----------
    x
        The answer.
    status, reason
        ``converged``, ``round-limit``, ``stalled``, ``interrupted``, ``diverged``, ``failed`` or ``running``,
        and why.
    history, traffic, edges, ranks, bookkeeping
        The file's groups, as dictionaries of arrays.
    config, versions
        The resolved configuration, and the software that ran it.
    path
        The result file, if there is one.
    write_error
        Why the file that was asked for lacks this result, if its last write failed.
    """

    x: np.ndarray
    status: str
    reason: str
    config: Json
    versions: Json
    history: dict[str, np.ndarray] = field(default_factory=dict)
    traffic: dict[str, np.ndarray] = field(default_factory=dict)
    edges: dict[str, np.ndarray] = field(default_factory=dict)
    ranks: dict[str, np.ndarray] = field(default_factory=dict)
    bookkeeping: dict[str, np.ndarray] = field(default_factory=dict)
    path: Path | None = None
    write_error: str = ""

    @classmethod
    def assemble(cls, x: np.ndarray, attributes: Json, tables: Mapping[str, np.ndarray], path: Path | None) -> "Result":
        result = cls(x, path=path, **{name: attributes[name] for name in ("status", "reason", *JSON_ATTRIBUTES)})
        for name, table in tables.items():
            group, _, member = name.partition("/")
            if group in GROUPS:
                vars(result)[group][member] = table
        return result

    @property
    def rounds(self) -> int:
        """The rounds done."""
        return int(self.history["round"][-1])

    @property
    def objective(self) -> float:
        """The objective at ``x``."""
        return float(self.history["objective"][-1])

    def __repr__(self) -> str:
        return f"Result(status={self.status!r}, rounds={self.rounds}, objective={self.objective:.10g})"


@contextlib.contextmanager
def opened(path: str | Path) -> Iterator[h5py.File]:
    """A result file for reading, even during its run. Any damage in it becomes an ``InputError``."""
    path = require_file(path, "result file")
    try:
        # Files are never changed in place. Given a path, HDF5 would lock it, and clash with other handles.
        with open(path, "rb") as raw, h5py.File(raw, "r") as file:
            if "format_version" not in file.attrs:
                raise InputError(f"{str(path)!r} is an HDF5 file, but not an mpidec result")
            if (version := int(file.attrs["format_version"])) > FORMAT_VERSION:
                raise InputError(f"{str(path)!r} has format version {version}: upgrade mpidec to read it")
            yield file
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError) as error:
        cause = "is empty" if path.stat().st_size == 0 else f"is damaged or not a result file: {error}"
        raise InputError(f"{str(path)!r} {cause}") from None


def read_attributes(file: h5py.File) -> Json:
    """The attributes that describe the run, with the JSON ones parsed."""
    attributes = {name: file.attrs[name] for name in ("status", "reason", "writer")}
    return attributes | {name: json.loads(file.attrs[name]) for name in JSON_ATTRIBUTES}


def checksum(values: np.ndarray) -> int:
    """HDF5's own checksum would not do: it passes a block that is zeroed as a whole."""
    return zlib.crc32(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)


def read_datasets(file: h5py.File, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Datasets by path, each checked against its checksum. Those of mpidec 0.1.0 have none."""
    expected, tables = json.loads(file.attrs.get("checksums", "{}")), {}
    for name in names:
        dataset = file[name]
        tables[name] = np.array(dataset.asstr()[()], str) if dataset.dtype == object else dataset[()]
        if name in expected and checksum(tables[name]) != expected[name]:
            raise ValueError(f"/{name} does not match its checksum")
    return tables


def read_tables(file: h5py.File) -> dict[str, np.ndarray]:
    """The solution and the datasets of the file's groups, by path."""
    return read_datasets(file, ["solution", *(f"{group}/{name}" for group in GROUPS for name in file[group])])


def write_contents(file: h5py.File, attributes: Json, tables: Mapping[str, np.ndarray]) -> None:
    """The inverse of ``read_attributes`` and ``read_tables``. Each dataset gets its units."""
    file.attrs["format_version"] = FORMAT_VERSION
    for name, value in attributes.items():
        file.attrs[name] = json.dumps(value) if name in JSON_ATTRIBUTES else value
    file.attrs["checksums"] = json.dumps({name: checksum(t) for name, t in tables.items() if t.dtype.kind != "U"})
    for name, table in tables.items():
        data = table.astype(h5py.string_dtype()) if table.dtype.kind == "U" else table
        units, description = DATASETS.get(name, ("1", "a metric of the problem"))
        file.create_dataset(name, data=data).attrs.update(units=units, description=description)


def load(path: str | Path) -> Result:
    """Read a result file, of a finished, running or killed run."""
    with opened(path) as file:
        tables = read_tables(file)
        return Result.assemble(tables["solution"], read_attributes(file), tables, Path(path))
