"""What every data source provides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from mpidec.support import limits
from mpidec.support.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse import csr_array, csr_matrix

SparseRows: TypeAlias = "csr_array | csr_matrix"
Rows: TypeAlias = "np.ndarray | SparseRows"
Label: TypeAlias = str | float

MISSING = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "?"))

#: Sources are read about this many bytes at a time.
BATCH_BYTES = 2**22


@dataclass
class Shard:
    """Dense or sparse rows, and their labels: float64, or else text."""

    X: Rows
    y: np.ndarray


class Table:
    """Rows that can be read selectively, so that a rank holds no more than its share.

    Attributes
    ----------
    name
        The source, as messages quote it.
    indexed
        Whether columns are numbered as the file does, so that index base and width are still open.
    """

    name: str
    rows: int
    indexed = False

    def batches(self, rows: np.ndarray) -> Iterator[Shard]:
        """The given rows, which are in rising order, a few at a time."""
        raise NotImplementedError

    def finite_batches(self, rows: np.ndarray) -> Iterator[Rows]:
        """The features alone of ``batches``, refused if a value is missing."""
        for batch in self.batches(rows):
            self._require_finite(batch.X, rows, float)
            rows = rows[len(batch.y) :]
            yield batch.X

    def take(self, rows: np.ndarray, dtype: DTypeLike) -> Shard:
        """The given rows, at least one and in rising order."""
        dense, sparse, labels, filled = None, [], [], 0
        for batch in self.batches(rows):
            with np.errstate(over="ignore"):
                X = batch.X.astype(dtype, copy=False)
            self._require_finite(X, rows[filled:], dtype)
            if isinstance(X, np.ndarray):
                if dense is None:
                    limits.require_memory(len(rows) * X.shape[1] * X.itemsize, f"this rank's share of {self.name}")
                    dense = np.empty((len(rows), X.shape[1]), dtype)
                dense[filled : filled + len(X)] = X
            else:
                sparse.append(X)
            labels.append(batch.y)
            filled += len(batch.y)
        if filled != len(rows):
            raise InputError(f"{self.name} changed while it was being read")
        return Shard(_stack(sparse) if sparse else dense, self._joined(labels))

    def labels(self) -> np.ndarray:
        """Every row's label."""
        return self._joined([batch.y for batch in self.batches(np.arange(self.rows))])

    def _joined(self, parts: list[np.ndarray]) -> np.ndarray:
        if len({part.dtype.kind for part in parts}) > 1:
            text = next(part for part in parts if part.dtype.kind == "U")
            raise InputError(f"{self.name} has the label {str(text[0])!r} among labels that are numbers")
        return np.concatenate(parts)

    def _require_finite(self, X: Rows, rows: np.ndarray, dtype: DTypeLike) -> None:
        if np.isfinite(X if isinstance(X, np.ndarray) else X.data).all():
            return
        if isinstance(X, np.ndarray):
            row, column = np.argwhere(~np.isfinite(X))[0]
        else:
            entry = np.isfinite(X.data).argmin()
            row, column = np.searchsorted(X.indptr, entry, "right") - 1, X.indices[entry] - self.indexed
        raise InputError(
            f"{self.name}, data row {rows[row] + 1}, feature {column + 1}: "
            f"the value is missing (NaN), infinite or too large for {np.dtype(dtype)}"
        )


def _stack(parts: list[SparseRows]) -> SparseRows:
    """Sparse rows on top of each other. Each part is dropped once it is copied, so memory does not double."""
    from scipy.sparse import csr_array

    starts = np.concatenate([[0], *(np.diff(part.indptr) for part in parts)]).cumsum()
    index = np.int32 if starts[-1] < 2**31 else np.int64
    shape, filled = (len(starts) - 1, max(part.shape[1] for part in parts)), 0
    values, columns = np.empty(starts[-1], parts[0].dtype), np.empty(starts[-1], index)
    while parts:
        part = parts.pop()
        span = slice(len(values) - filled - part.nnz, len(values) - filled)
        values[span], columns[span], filled = part.data[: part.nnz], part.indices[: part.nnz], filled + part.nnz
    return csr_array((values, columns, starts.astype(index)), shape=shape)


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return "_" not in text


def label_text(label: Label) -> str:
    """A class as a file would have it."""
    return label if isinstance(label, str) else repr(label).removesuffix(".0")


def parse_labels(cells: Sequence[str], name: str, unit: str, places: Sequence[int]) -> np.ndarray:
    """Labels as numbers if they all are, and otherwise as text. ``places`` says where each one stood."""
    distinct = {cell: cell.strip() for cell in set(cells)}
    numbers = {cell for cell, text in distinct.items() if is_number(text)}
    wrong = {cell for cell, text in distinct.items() if text.lower() in MISSING}
    wrong |= {cell for cell in numbers if not np.isfinite(float(cell))}
    cause = "is missing or not finite"
    if not wrong and numbers and len(numbers) < len(distinct):
        wrong, cause = set(distinct) - numbers, "is text, but other labels are numbers"
    if wrong:
        at = next(i for i, cell in enumerate(cells) if cell in wrong)
        raise InputError(f"{name}, {unit} {places[at]}: the label {cells[at].strip()[:40]!r} {cause}")
    return np.array(cells, float) if numbers else np.array([distinct[cell] for cell in cells])


def pick_lines(lines: Iterator[tuple[int, str]], rows: np.ndarray) -> Iterator[tuple[list[int], list[str]]]:
    """Batches of the wanted rows of a text file, with their line numbers."""
    wanted = np.zeros(rows[-1] + 1, bool)
    wanted[rows] = True
    numbers, texts, size = [], [], 0
    for take, (number, text) in zip(wanted.data, lines, strict=False):
        if take:
            numbers.append(number)
            texts.append(text)
            size += len(text)
            if size > BATCH_BYTES:
                yield numbers, texts
                numbers, texts, size = [], [], 0
    if texts:
        yield numbers, texts
