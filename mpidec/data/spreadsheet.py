"""CSV and TSV files, as spreadsheets and scripts save them."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mpidec.data.cells import CellTable
from mpidec.data.columns import Columns, Reading, heading_key, storable
from mpidec.data.dialect import Delimited, trimmed
from mpidec.data.roles import LABEL_HEADINGS
from mpidec.data.table import MISSING, is_number, pick_lines
from mpidec.support.errors import InputError

_HEAD_ROWS = 30
_COMMA_NUMBER = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def _numeric(cell: str) -> bool:
    return is_number(cell.replace(",", "."))


class SpreadsheetTable(CellTable):
    """Titles above the header are skipped, and so is a first column of row names under an empty heading."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self._file = Delimited(path, "data file", reading.delimiter)
        self.name, self._reading = self._file.name, reading
        if not (reading.labelled or reading.delimiter):
            _, first_line = next(self._file.lines())
            if heading_key(first_line.strip('"\n')) in map(heading_key, reading.expected):
                self._file.delimiter = "\t"  # one column, whose commas and spaces belong to its cells
        head = [cells for _, cells in self._file.rows(_HEAD_ROWS)]
        widths = sorted(map(len, head[len(head) // 2 :]))
        self.width = widths[len(widths) // 2]
        if self.width < 1 + reading.labelled:
            raise InputError(f"{self.name} has one column, but needs features and a label. Is --delimiter needed?")
        self._file.width = self.width
        self._skipped, names = (0, []) if reading.header is False else self._find_header(head)
        if not self._skipped and (above := self._file.comment_as_row()) and self._is_header(above, head) is False:
            self._file.starts_with_hash, names = True, []
        self.names = [storable(name) for name in names]
        if 0 < len(names) < self.width:
            raise InputError(
                f"{self.name}: the header has {len(names)} names, but the rows have {self.width} cells. "
                "Name every column, or leave the heading of a first column of row names empty"
            )
        self.width = self._file.width = max(self.width, len(names))
        first = next((c for c in range(self.width) if any(cells[c : c + 1] != [""] for cells in head)), 0)
        if names and re.fullmatch(r"(Unnamed: 0)?", names[first]) and first + 1 < self.width:
            first += 1
        self.usable = list(range(first, self.width))
        self.rows, self._has_commas, self._has_points, self._decimal_comma = 0, False, False, False
        self._mark = '"' if self._file.delimiter == "," else ","
        for _, line in self._body():
            self.rows += 1
            self._has_commas |= self._mark in line
            self._has_points |= "." in line

    def _find_header(self, head: list[list[str]]) -> tuple[int, list[str]]:
        """How many rows lie above the data, and the names in the last of them."""
        widest = next(row for row, cells in enumerate(head) if len(cells) >= self.width)
        if self._is_expected(head[widest]):
            return widest + 1, head[widest]
        skipped = 0
        for cells in head[:-1]:
            filled = [cell for cell in cells if cell] or [""]
            words = [cell for cell in filled if not _numeric(cell) and cell.lower() not in MISSING]
            if len(filled) > max(1, self.width // 2) or len(filled) > 2 * len(words) or _numeric(filled[0]):
                break
            if len(cells) == self.width and skipped + 1 < len(head) and any(map(_numeric, head[skipped + 1])):
                break
            skipped += 1
        title = not any(map(_numeric, head[skipped]))  # one may be more than half as wide as the table
        if title and skipped + 2 < len(head) and len(head[skipped]) < len(head[skipped + 1]):
            if self._is_header(head[skipped + 1], head[skipped + 2 :]):
                return skipped + 2, head[skipped + 1]
        verdict = self._is_header(head[skipped], head[skipped + 1 :]) if skipped + 1 < len(head) else title
        commented = trimmed(self._file.cells([self._file.comment.replace('"', "") or "x"])[0])
        if not verdict and len(commented) == self.width > 1 and self._file.delimiter != " ":
            return skipped, commented
        if self._is_doubtful(head[skipped], verdict):
            verdict = None
        if verdict or self._reading.header:
            return skipped + 1, head[skipped]
        if verdict is None:
            shown = ", ".join(head[skipped])[:60]
            raise InputError(f"is the first row of {self.name}, {shown!r}, a header? Say --header or --no-header")
        return skipped, []

    def _is_expected(self, cells: list[str]) -> bool:
        """Whether a row has the training data's headings. Those that are numbers count only if all are in place."""
        expected, keys = [*map(heading_key, self._reading.expected)], [*map(heading_key, cells)]
        known = set(expected).intersection(keys)
        if len(keys) > 2 and keys == [key for key in expected if key in known]:
            return True
        return 2 * sum(not _numeric(key) for key in known) > min(len(expected), len(keys))

    def _is_doubtful(self, cells: list[str], seems_header: bool | None) -> bool:
        """Whether numbers above new rows could be headings or a row. A wrong guess would shift every prediction."""
        if self._reading.labelled:
            return False
        expected, numbers = set(map(heading_key, self._reading.expected)), [*filter(_numeric, cells)]
        if not expected:
            return bool(seems_header) and len(numbers) == len(cells)
        return not seems_header and 2 * len(expected.intersection(numbers)) > len(cells) and expected >= {*numbers}

    def _is_header(self, cells: list[str], below: list[list[str]]) -> bool | None:
        """A header has words above columns of numbers. One word among numbers is a bad cell, not a heading.

        Above categories it has words that do not come again. None means that the rows do not tell.
        """
        numeric = [c for c in range(len(cells)) if sum(c < len(r) and _numeric(r[c]) for r in below) * 2 > len(below)]
        texts = {c: [r[c] for r in below if c < len(r)] for c in set(range(len(cells))) - set(numeric) if cells[c]}
        again = sum(cells[c] in column for c, column in texts.items())
        repeating = sum(2 * len(set(column)) <= len(column) > 5 for column in texts.values())
        has_label_heading = any(heading_key(cell) in LABEL_HEADINGS[1:] for cell in cells)
        named = has_label_heading or cells[-1:] == ["y"]
        if not numeric:
            return False if 2 * again > len(texts) else True if not again and (named or repeating > 1) else None
        above = [cells[c] for c in numeric if cells[c]]
        words = [cell for cell in above if not _numeric(cell) and cell.lower() not in MISSING]
        numbers = [cell for cell in above if _numeric(cell)]
        whole = len(numbers) > 2 and all(cell.isdigit() for cell in numbers)
        counting = whole and set(np.diff([int(cell) for cell in numbers])) == {1}  # 0, 1, 2, ... or years
        if counting and (words or numbers[0] == "0"):
            return True
        rising = len(numbers) > 1 and (np.diff([float(cell.replace(",", ".")) for cell in numbers]) > 0).all()
        if not (words or again) and (has_label_heading or repeating + rising > 1):  # 400, 410, species
            return None
        if len(words) == 1 and again and not named:
            return False if 2 * again > len(texts) else None
        return len(words) > len(numbers) or (len(words) > 1 and len(words) == len(numbers))

    def _body(self) -> Iterator[tuple[int, str]]:
        return itertools.islice(self._file.lines(), self._skipped, None)

    def select(self, columns: Columns, labelled: bool = True) -> None:
        """This also settles the decimal mark, from all rows, so that every rank decides alike."""
        super().select(columns, labelled)
        positions, doubtful = {*self._numeric, self._label}, None
        for number, line in self._body() if self._has_commas else ():
            cells = self._file.cells([line])[0] if self._mark in line else []
            for cell in filter(_COMMA_NUMBER.fullmatch, (x.strip() for c, x in enumerate(cells) if c in positions)):
                if self._file.delimiter == ";" or not _THOUSANDS.fullmatch(cell):
                    self._decimal_comma = True
                    return
                doubtful = doubtful or (number, cell)
        if doubtful:
            raise InputError(
                f"{self.name}, line {doubtful[0]}: the comma in {doubtful[1]!r} could mark decimals or thousands. "
                "Save the file with decimal points and no thousands separators"
            )
        if self._file.delimiter == ";" and self._has_points:
            self._refuse_thousands_points()

    def _refuse_thousands_points(self) -> None:
        """Where semicolons are usual, a column of 950 and 1.169 is likelier to hold 1169 than a fraction."""
        pointed: dict[int, tuple[int, str]] = {}
        whole, numeric = set(), {*self._numeric, self._label}
        for number, line in self._body():
            for c, cell in enumerate(map(str.strip, self._file.cells([line])[0])):
                if c in numeric and cell.isdigit():
                    whole.add(c)
                elif c in numeric and "." in cell and is_number(cell):
                    if not _THOUSANDS.fullmatch(cell.replace(".", ",")):
                        return
                    pointed.setdefault(c, (number, cell))
        if doubtful := [pointed[c] for c in pointed if c in whole]:
            raise InputError(
                f"{self.name}, line {doubtful[0][0]}: the point in {doubtful[0][1]!r} could mark decimals or "
                "thousands. Remove any thousands separators, or save the file with commas between its cells"
            )

    def _grids(self, rows: np.ndarray, positions: list[int]) -> Iterator[tuple[Sequence[int], np.ndarray]]:
        for numbers, lines in pick_lines(self._body(), rows):
            table = self._file.cells(lines)
            for number, cells in zip(numbers, table, strict=True):
                if len(cells) != self.width:
                    self._fit(cells, number)
                if cells == self.names and not any(map(_numeric, cells)) and self._reading.labelled:
                    raise InputError(f"{self.name}, row {number}: this is the header again, so remove it")
            yield numbers, np.array(table, object)[:, positions]

    def _fit(self, cells: list[str], number: int) -> None:
        count = len(cells) if len(cells) < self.width else max(len(trimmed(cells)), self.width)
        if count != self.width:
            raise InputError(f"{self.name}, row {number}: {count} cells, where the other rows have {self.width}")
        del cells[self.width :]

    def _as_numbers(self, grid: np.ndarray) -> np.ndarray:
        if not self._decimal_comma:
            return grid
        # A point is then a thousands separator, which must not pass as decimal.
        return np.frompyfunc(lambda cell: cell.replace(".", "!").replace(",", "."), 1, 1)(grid)

    def _as_labels(self, cells: np.ndarray) -> list[str]:
        return [cell.replace(",", ".") if self._decimal_comma and _numeric(cell) else cell for cell in cells]

    def _fault(self, cell: str) -> str:
        if self._decimal_comma and "." in cell and any(map(str.isdigit, cell)):
            return f"{cell[:40]!r} has a point, but the file has decimal commas. Remove any thousands separators"
        return super()._fault(cell)
