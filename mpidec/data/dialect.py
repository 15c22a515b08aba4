"""Splitting delimited text into cells, for data, edge lists and weight matrices."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mpidec.support.errors import InputError
from mpidec.support.files import read_lines

_DELIMITERS = "\t;|, "
_BLANK = _DELIMITERS + '"\n\xa0\x1a'
#: A row whose first cell only starts like a comment, as #N/A does.
_HASH_CELL = re.compile(r'#(?! )[^\t;|,]*[\t;|,] *"?[-+.]?\d')
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 40, 2**20


class Delimited:
    """A delimited text file without its empty rows, its ``#`` comments and Excel's ``sep=`` line."""

    def __init__(self, path: str | Path, what: str, delimiter: str | None = None) -> None:
        self.name, self._path, self._what = repr(str(path)), path, what
        #: The comment just above the first row. NumPy writes its header there.
        self.comment = ""
        #: Once this is set, a line with so many cells is a row even if it starts like ``#ff0000``.
        self.width = 0
        #: Whether that holds for the first row too, which would otherwise be ``comment``.
        self.starts_with_hash = False
        self._comment_line = ""
        sample, size = [], 0
        for _, line in itertools.islice(self.lines(), _SAMPLE_LINES):
            sample.append(re.sub(" +", " ", re.sub(r'"[^"]*"', "q", line).strip(" \n")))
            size += len(line)
            if size > _SAMPLE_CHARACTERS and len(sample) > 4:
                break
        if not sample:
            raise InputError(f"{what} {self.name} is empty")
        body = sample[len(sample) // 2 :][:-1] or sample[-1:]
        self.delimiter = _as_in_header(_sniff(body), sample) if delimiter is None else _named(delimiter)

    def raw_lines(self) -> Iterator[str]:
        """Every line of the file."""
        return read_lines(self._path, self._what)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each row's text, with the number of its first line. A quoted cell may span lines."""
        numbered, started = enumerate(self.raw_lines(), 1), False
        for number, line in numbered:
            if line[:1] in _BLANK and not line.strip(_BLANK):
                continue
            may_be_row = started or self.starts_with_hash
            if line[0] == "#" and not _HASH_CELL.match(line) and not (may_be_row and self._is_full(line)):
                if not started:
                    self.comment, self._comment_line = line.lstrip("# "), line
                continue
            if '"' in line:
                for _, more in itertools.islice(numbered, 20 if line.count('"') % 2 else 0):
                    line += more
                    if line.count('"') % 2 == 0:
                        break
                if line.count('"') % 2:
                    raise InputError(f"{self.name}, line {number}: a quotation mark is not closed")
            if started or not re.fullmatch(r'"?sep=."?\s*', line, re.IGNORECASE):
                started = True
                yield number, line

    def _is_full(self, line: str) -> bool:
        return (
            self.width > 1
            and self.delimiter != " "
            and line[1:2] != " "
            and re.sub(r'"[^"]*"', "q", line).count(self.delimiter) + 1 == self.width
        )

    def comment_as_row(self) -> list[str]:
        """The cells of ``comment``, if it has the form of a row."""
        line = self._comment_line
        return self.cells([line])[0] if self._is_full(line) and line.count('"') % 2 == 0 else []

    def cells(self, lines: Sequence[str]) -> list[list[str]]:
        """The cells of each of the rows."""
        if self.delimiter == " ":
            lines = [line.strip().replace("\t", " ") for line in lines]
        try:
            *rows, _ = csv.reader([*lines, "end"], delimiter=self.delimiter, skipinitialspace=True)
        except csv.Error as error:
            raise InputError(f"cannot read {self._what} {self.name}: {error}") from None
        if len(rows) != len(lines):
            for line in lines if len(lines) > 1 else ():
                self.cells([line])
            raise InputError(f"{self.name}: a quotation mark is not closed in the row {lines[0].strip()[:60]!r}")
        return rows

    def rows(self, limit: int | None = None) -> list[tuple[int, list[str]]]:
        """The first rows' line numbers and trimmed cells, without empty cells at the end."""
        numbers, lines = zip(*itertools.islice(self.lines(), limit), strict=True)
        return [(number, trimmed(cells)) for number, cells in zip(numbers, self.cells(lines), strict=True)]


def trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _named(delimiter: str) -> str:
    names = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
    character = names.get(delimiter.lower(), delimiter)
    if len(character) != 1 or character in '"\r\n\0':
        raise InputError(f"--delimiter must be one character, or tab or space, not {delimiter!r}")
    return character


def _as_in_header(sniffed: str, rows: list[str]) -> str:
    """A mark that the first row lacks may only join words within cells, as in ``3,action|comedy,yes``."""
    joins_words = re.compile(rf"[^\W\d] ?{re.escape(sniffed)} ?[^\W\d]")
    if sniffed in rows[0] or not all(joins_words.search(row) for row in rows[len(rows) // 2 :] if sniffed in row):
        return sniffed
    marks = (mark for mark in _DELIMITERS.strip(" ") if mark in rows[0])
    return next((mark for mark in marks if len({row.count(mark) for row in rows}) == 1), sniffed)


def _sniff(rows: list[str]) -> str:
    """The delimiter of some rows from the body of a file. A comma ranks low, as it may be a decimal mark."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    marks = ["".join(re.findall(f"[{_DELIMITERS}]", row)) + "x" for row in rows]
    try:
        return sniffer.sniff("\n".join(marks), _DELIMITERS).delimiter
    except csv.Error:  # ragged rows, which the caller will name
        return max(_DELIMITERS, key=lambda mark: sum(mark in row for row in marks))
