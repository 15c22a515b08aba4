"""Parquet files. A table gives the same problem in one as in CSV."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow
from pyarrow import parquet

from mpidec.data.cells import CellTable
from mpidec.data.columns import storable
from mpidec.data.table import BATCH_BYTES
from mpidec.support.errors import InputError


class ParquetTable(CellTable):
    """Only the row groups that hold wanted rows are read."""

    def __init__(self, path: Path) -> None:
        self.name, self._path = repr(str(path)), path
        with self._opened() as file:
            self._fields, self.rows = _fields(file.schema_arrow), file.metadata.num_rows
        if len(set(self._fields)) < len(self._fields):
            raise InputError(f"{self.name} has two columns of one name")
        self.names, self.width = [storable(name.strip()) for name in self._fields], len(self._fields)
        self.usable = list(range(self.width))
        if not self.usable:
            raise InputError(f"{self.name} has no columns")

    @contextlib.contextmanager
    def _opened(self) -> Iterator[parquet.ParquetFile]:
        try:
            with open(self._path, "rb") as raw:  # pyarrow might take a name for an address
                yield parquet.ParquetFile(raw, pre_buffer=False)
        except (pyarrow.ArrowException, OSError, UnicodeError, OverflowError) as error:
            raise InputError(f"cannot read data file {self.name}: {error}") from None

    def _grids(self, rows: np.ndarray, positions: list[int]) -> Iterator[tuple[Sequence[int], np.ndarray]]:
        fields, height = [self._fields[c] for c in positions], max(BATCH_BYTES // (8 * len(positions)), 1)
        with self._opened() as file:
            stop = 0
            for group in range(file.num_row_groups):
                start, stop = stop, stop + file.metadata.row_group(group).num_rows
                if not len(_within(rows, start, stop)):
                    continue
                for batch in file.iter_batches(height, [group], fields, use_threads=False):
                    if len(wanted := _within(rows, start, start + len(batch))):
                        taken = batch.take(wanted - start)
                        yield (wanted + 1).tolist(), np.column_stack([_cells(taken[name]) for name in fields])
                    start += len(batch)
                    if start > rows[-1]:
                        return


def _fields(schema: pyarrow.Schema) -> list[str]:
    """pandas stores its index last, where the label would be. It goes first, as in CSV, or without a name goes."""
    try:
        index = list(schema.pandas_metadata["index_columns"])
    except (ValueError, TypeError, KeyError):
        index = []
    named = [name for name in schema.names if not name.startswith("__index_level_")]
    return sorted(named, key=lambda name: name not in index)


def _within(rows: np.ndarray, start: int, stop: int) -> np.ndarray:
    return rows[np.searchsorted(rows, start) : np.searchsorted(rows, stop)]


def _cells(column: pyarrow.Array) -> np.ndarray:
    if (pyarrow.types.is_integer(column.type) or pyarrow.types.is_floating(column.type)) and not column.null_count:
        return column.to_numpy().astype(object)
    return np.array([_text(cell) for cell in column.to_pylist()], object)


def _text(cell: object) -> str:
    return "" if cell is None else cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
