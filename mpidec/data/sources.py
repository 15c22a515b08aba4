"""From what ``--data`` says to a table, and from a table to each agent's rows."""

import glob
import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from mpidec.data.arrays import Hdf5Table, NpzTable
from mpidec.data.builtin import DATA_SETS
from mpidec.data.libsvm import LibsvmTable, looks_like_libsvm
from mpidec.data.spreadsheet import SpreadsheetTable
from mpidec.data.table import Table
from mpidec.support.errors import InputError
from mpidec.support.files import read_lines, require_file

SPLITS = ("contiguous", "shuffled", "label")

_AGENT = re.compile(r"\{agent(?::(0?\d?)d?)?\}", re.IGNORECASE)
_SAVE_AS = "save it as CSV, LIBSVM, .npz or HDF5"


def is_builtin(source: str) -> bool:
    """A file of the same name comes first."""
    return source in DATA_SETS and not os.path.isfile(source)


def is_pattern(source: str) -> bool:
    return bool(_AGENT.search(source))


def shard_path(pattern: str, agent: int, agents: int) -> str:
    """The file of one agent. The last agent also makes sure that no shard is left over."""
    pattern = os.path.expanduser(pattern)

    def path(i: int) -> str:
        return _AGENT.sub(lambda field: format(i, f"{field[1] or ''}d"), pattern)

    if not os.path.exists(path(agent)):
        raise InputError(
            f"the shard of agent {agent}, {path(agent)!r}, does not exist; agents count from 0 to {agents - 1}"
        )
    if agent == agents - 1:
        pieces = _AGENT.split(pattern)[::2]
        for name in sorted(glob.glob("[0-9]*".join(map(glob.escape, pieces)))):
            found = re.fullmatch("([0-9]+)".join(map(re.escape, pieces)), name)
            if found and int(found[1]) >= agents and name == path(int(found[1])):
                raise InputError(
                    f"{name!r} is a shard too, but there are only {agents} agents: set --agents to their number"
                )
    return path(agent)


def open_table(source: str, task: str, label: str | None = None) -> Table:
    """A built-in set, or a file of whichever format its content shows."""
    if is_builtin(source):
        table = DATA_SETS.build(source, task)
    elif not os.path.exists(os.path.expanduser(source)) and re.fullmatch(r"[\w-]+(:.*)?", source):
        raise InputError(f"data file {source!r} does not exist, and the built-in sets are {', '.join(DATA_SETS.parts)}")
    else:
        table = _open_file(require_file(source, "data file"), label)
    if label is not None and not isinstance(table, SpreadsheetTable):
        raise InputError(f"--label chooses a column of a CSV file, but {table.name} is not one")
    if table.rows == 0:
        raise InputError(f"{table.name} has no rows of data")
    return table


def _open_file(path: Path, label: str | None) -> Table:
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    with path.open("rb") as file:
        magic = file.read(6)
    if suffixes & {".xlsx", ".xls", ".ods", ".parquet", ".pkl", ".pickle", ".npy", ".zip"}:
        raise InputError(f"cannot read {str(path)!r} in this format: {_SAVE_AS}")
    if magic.startswith(b"PK\x03\x04"):
        return NpzTable(path)
    if magic.startswith(b"\x89HDF") or path.suffix.lower() in (".h5", ".hdf5", ".mat"):
        return Hdf5Table(path)
    if path.suffix.lower() == ".npz":
        raise InputError(f"{str(path)!r} is not a NumPy archive: write it with numpy.savez(path, X=X, y=y)")
    head = [line[:200] for line in itertools.islice(read_lines(path, "data file"), 200)]
    if suffixes & {".svm", ".libsvm", ".svmlight"} or looks_like_libsvm(head):
        return LibsvmTable(path)
    return SpreadsheetTable(path, label)


def deal_rows(
    rows: int, agents: int, wanted: range, how: str, seed: int, labels: Callable[[], np.ndarray]
) -> list[np.ndarray]:
    """The rows of each of the ``wanted`` agents, in rising order. Shares differ by at most one row."""
    size, extra = divmod(rows, agents)
    bounds = [(i * size + min(i, extra), (i + 1) * size + min(i + 1, extra)) for i in wanted]
    if how == "contiguous":
        return [np.arange(*span) for span in bounds]
    order = np.random.default_rng(seed).permutation(rows) if how == "shuffled" else labels().argsort(kind="stable")
    return [np.sort(order[start:stop]) for start, stop in bounds]
