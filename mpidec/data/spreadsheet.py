"""CSV and TSV files, as spreadsheets and scripts save them."""

import itertools
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mpidec.data.dialect import Delimited, trimmed
from mpidec.data.table import MISSING, Shard, Table, is_number, parse_labels, pick_lines
from mpidec.support.errors import InputError, unknown

_HEAD_ROWS = 30
_COMMA_NUMBER = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def _numeric(cell: str) -> bool:
    return is_number(cell.replace(",", "."))


def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


class SpreadsheetTable(Table):
    """Titles above the header are skipped, and so is a first column of row names under an empty heading."""

    def __init__(self, path: Path, label: str | None) -> None:
        self._file = Delimited(path, "data file")
        self.name = self._file.name
        head = self._file.rows(_HEAD_ROWS)
        widths = sorted(len(cells) for _, cells in head[len(head) // 2 :])
        self._width = widths[len(widths) // 2]
        if self._width < 2:
            raise InputError(f"{self.name} has one column, but needs features and a label")
        self._skipped, self._names = self._find_header([cells for _, cells in head])
        if 0 < len(self._names) < self._width:
            raise InputError(
                f"{self.name}: the header has {len(self._names)} names, but the rows have {self._width} cells. "
                "Name every column, or leave the heading of a first column of row names empty"
            )
        self._width = max(self._width, len(self._names))
        body = [cells for _, cells in head[self._skipped :]]
        first = next((c for c in range(self._width) if any(cells[c : c + 1] != [""] for _, cells in head)), 0)
        if self._names and re.fullmatch(r"(Unnamed: 0)?", self._names[first]) and body:
            first += 1
        self._columns = list(range(first, self._width))
        self._choose_label(label)
        self.rows, self._decimal_comma = self._scan()

    def _find_header(self, head: list[list[str]]) -> tuple[int, list[str]]:
        """How many rows lie above the data, and the names in the last of them."""
        skipped = 0
        for cells in head[:-1]:
            filled = [cell for cell in cells if cell]
            words = [cell for cell in filled if not _numeric(cell) and cell.lower() not in MISSING]
            if len(filled) > max(1, self._width // 2) or len(filled) > 2 * len(words) or _numeric(filled[0]):
                break
            if len(cells) == self._width and skipped + 1 < len(head) and any(map(_numeric, head[skipped + 1])):
                break
            skipped += 1
        for row in (skipped + 1, skipped):  # a title may be as wide as the table
            if row < len(head) - 1 and self._is_header(head[row], head[row + 1 :]):
                if row == skipped or not any(map(_numeric, head[skipped])) and len(head[skipped]) < len(head[row]):
                    return row + 1, head[row]
        if len(head) == skipped + 1 and not any(map(_numeric, head[skipped])):
            return skipped + 1, head[skipped]
        commented = trimmed(self._file.cells([self._file.comment.replace('"', "") or "x"])[0])
        return skipped, commented if len(commented) == self._width and self._file.delimiter != " " else []

    def _is_header(self, cells: list[str], below: list[list[str]]) -> bool:
        """A header has words above columns of numbers. One word among numbers is a bad cell, not a heading."""
        numeric = [c for c in range(len(cells)) if sum(c < len(r) and _numeric(r[c]) for r in below) * 2 > len(below)]
        above = [cells[c] for c in numeric if cells[c]]
        words = [cell for cell in above if not _numeric(cell) and cell.lower() not in MISSING]
        numbers = [cell for cell in above if _numeric(cell)]
        counting = len(numbers) > 2 and all(cell.isdigit() for cell in numbers)
        if counting and set(np.diff([int(cell) for cell in numbers])) == {1}:  # 0, 1, 2, ... or years
            return bool(words) or numbers[0] == "0"
        return len(words) > len(numbers) or (len(words) > 1 and len(words) == len(numbers))

    def _choose_label(self, label: str | None) -> None:
        keys = [_key(name) for name in self._names]
        if label is None:
            column = self._columns[-1]
        elif keys.count(_key(label)) > 1:
            raise InputError(f"{self.name} has several columns named {label!r}: give the label's position")
        elif _key(label) in keys:
            column = keys.index(_key(label))
        elif re.fullmatch(r"-?[0-9]{1,9}", label.strip()):
            if not 1 <= abs(int(label)) <= self._width:
                raise InputError(
                    f"--label {label} is no column of {self.name}: count from 1 to {self._width}, or back from -1"
                )
            column = (int(label) - (int(label) > 0)) % self._width
        elif self._names:
            raise unknown(f"column of {self.name}", label, self._names[:50])
        else:
            raise InputError(f"{self.name} has no header, so give --label as a position from 1, not {label!r}")
        self._label = column
        self._features = [c for c in self._columns if c != column]
        if self._names:
            self.header, self.label = [self._names[c] for c in self._features], self._names[column]

    def conform(self, header: list[str], label: str, other: str) -> None:
        if self.header is None:
            return
        mine, wanted = ([_key(self._names[c]) for c in (*self._features, self._label)], [*map(_key, [*header, label])])
        if mine == wanted:
            return
        if sorted(mine) != sorted(wanted) or len(set(mine)) < len(mine):
            odd = sorted(set(mine) ^ set(wanted)) or mine
            raise InputError(f"{self.name} and {other} do not have the same columns: see {odd[0]!r}")
        position = dict(zip(mine, (*self._features, self._label), strict=True))
        *self._features, self._label = (position[name] for name in wanted)

    def _body(self) -> Iterator[tuple[int, str]]:
        return itertools.islice(self._file.lines(), self._skipped, None)

    def _scan(self) -> tuple[int, bool]:
        """Count the rows, and settle the decimal mark from all of them, so that every rank decides alike."""
        rows, doubtful, decimal = 0, None, False
        mark = '"' if self._file.delimiter == "," else ","
        for number, line in self._body():
            rows += 1
            if not decimal and mark in line:
                for cell in filter(_COMMA_NUMBER.fullmatch, map(str.strip, self._file.cells([line])[0])):
                    decimal |= self._file.delimiter == ";" or not _THOUSANDS.fullmatch(cell)
                    doubtful = doubtful or (number, cell)
        if doubtful and not decimal:
            raise InputError(
                f"{self.name}, line {doubtful[0]}: the comma in {doubtful[1]!r} could mark decimals or thousands. "
                "Save the file with decimal points and no thousands separators"
            )
        return rows, decimal

    def batches(self, rows: np.ndarray) -> Iterator[Shard]:
        for numbers, lines in pick_lines(self._body(), rows):
            table = self._file.cells(lines)
            for number, cells in zip(numbers, table, strict=True):
                if len(cells) != self._width:
                    self._fit(cells, number)
            grid = np.array(table, object)
            features, labels = grid[:, self._features], grid[:, self._label].tolist()
            if self._decimal_comma:  # a point is then a thousands separator, which must not pass as decimal
                features = np.frompyfunc(lambda cell: cell.replace(".", "!").replace(",", "."), 1, 1)(features)
                labels = [cell.replace(",", ".") if _numeric(cell) else cell for cell in labels]
            try:
                X = features.astype(float)
            except ValueError:
                X = np.frompyfunc(lambda cell: float(cell) if is_number(cell) else np.nan, 1, 1)(features).astype(float)
            if not np.isfinite(X).all():
                row, feature = np.argwhere(~np.isfinite(X))[0]
                raise self._bad_cell(numbers[row], self._features[feature], table[row][self._features[feature]])
            yield Shard(X, parse_labels(labels, self.name, f"{self._column(self._label)}, row", numbers))

    def _fit(self, cells: list[str], number: int) -> None:
        if (count := len(cells if len(cells) < self._width else trimmed(cells))) > self._width or len(
            cells
        ) < self._width:
            raise InputError(f"{self.name}, row {number}: {count} cells, where the other rows have {self._width}")
        del cells[self._width :]

    def _column(self, column: int) -> str:
        return f"column {column + 1}" + (f" ({self._names[column]!r})" if self._names else "")

    def _bad_cell(self, number: int, column: int, cell: str) -> InputError:
        cell = cell.strip()
        if cell.lower() in MISSING:
            cause = "the value is missing" + (f" ({cell!r})" if cell else "")
        elif self._decimal_comma and "." in cell and any(map(str.isdigit, cell)):
            cause = f"{cell[:40]!r} has a point, but the file has decimal commas. Remove any thousands separators"
        else:
            cause = f"{cell[:40]!r} is not a finite number. If this column is the label, name it with --label"
        return InputError(f"{self.name}, row {number}, {self._column(column)}: {cause}")
