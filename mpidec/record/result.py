"""A run's outcome, and its place in the file. Nothing here needs MPI or Numba."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpidec.errors import InputError
from mpidec.files import require_file
from mpidec.record.layout import DATASETS, FORMAT_VERSION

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
        ``converged``, ``round-limit``, ``interrupted``, ``diverged``, ``failed`` or ``running``, and why.
    history, traffic, edges, ranks, bookkeeping
        The file's groups, as dictionaries of arrays.
    config, versions
        The resolved configuration, and the software that ran it.
    path
        The result file, if there is one.
    """

    x: np.ndarray
    status: str
    reason: str
    config: dict[str, Any]
    versions: dict[str, Any]
    history: dict[str, np.ndarray] = field(default_factory=dict)
    traffic: dict[str, np.ndarray] = field(default_factory=dict)
    edges: dict[str, np.ndarray] = field(default_factory=dict)
    ranks: dict[str, np.ndarray] = field(default_factory=dict)
    bookkeeping: dict[str, np.ndarray] = field(default_factory=dict)
    path: Path | None = None

    @classmethod
    def assemble(
        cls, x: np.ndarray, attributes: Mapping[str, Any], tables: Mapping[str, np.ndarray], path: Path | None
    ) -> "Result":
        result = cls(x, path=path, **{name: attributes[name] for name in ("status", "reason", *JSON_ATTRIBUTES)})
        for name, table in tables.items():
            group, _, member = name.partition("/")
            if group in GROUPS:
                getattr(result, group)[member] = table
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
def opened(path: str | Path) -> Iterator[Any]:
    """A result file for reading, even during its run. Any damage in it becomes an ``InputError``."""
    path = require_file(path, "result file")
    try:
        with h5py.File(path, "r", locking=False) as file:  # files are never changed in place
            if "format_version" not in file.attrs:
                raise InputError(f"{str(path)!r} is an HDF5 file, but not an mpidec result")
            if (version := int(file.attrs["format_version"])) > FORMAT_VERSION:
                raise InputError(f"{str(path)!r} has format version {version}: upgrade mpidec to read it")
            yield file
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        cause = "is empty" if path.stat().st_size == 0 else f"is damaged or not a result file: {error}"
        raise InputError(f"{str(path)!r} {cause}") from None


def read_attributes(file: Any) -> dict[str, Any]:
    """The file's attributes, with the JSON ones parsed."""
    return {name: json.loads(v) if name in JSON_ATTRIBUTES else v for name, v in file.attrs.items()}


def read_tables(file: Any) -> dict[str, np.ndarray]:
    """The datasets of the file's groups, by path."""
    return {
        f"{group}/{name}": np.array(dataset.asstr()[()], str) if dataset.dtype == object else dataset[()]
        for group in GROUPS
        for name, dataset in file[group].items()
    }


def write_contents(file: Any, attributes: Mapping[str, Any], tables: Mapping[str, np.ndarray]) -> None:
    """The inverse of ``read_attributes`` and ``read_tables``. Each dataset gets its units."""
    file.attrs["format_version"] = FORMAT_VERSION
    for name, value in attributes.items():
        file.attrs[name] = json.dumps(value) if name in JSON_ATTRIBUTES else value
    for name, table in tables.items():
        data = table.astype(h5py.string_dtype()) if table.dtype.kind == "U" else table
        units, description = DATASETS.get(name, ("1", "a metric of the problem"))
        file.create_dataset(name, data=data).attrs.update(units=units, description=description)


def load(path: str | Path) -> Result:
    """Read a result file, of a finished, running or killed run."""
    with opened(path) as file:
        return Result.assemble(file["solution"][()], read_attributes(file), read_tables(file), Path(path))
