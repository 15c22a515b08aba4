"""LIBSVM text files: a label and then index:value pairs on each line."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mpidec.data.table import Shard, SparseRows, Table, is_number, parse_labels, pick_lines
from mpidec.support import limits
from mpidec.support.errors import InputError
from mpidec.support.files import read_lines

_ROW = re.compile(r"\s*[^\s,;]+\s+(qid|\d+):")


def looks_like_libsvm(lines: list[str]) -> bool:
    """Whether most of the lines that hold more than a label have pairs."""
    filled = [line for line in lines if re.match(r"\s*[^#\s]\S*?[\s,;]+[^#\s]", line)]
    return 2 * sum(bool(_ROW.match(line)) for line in filled) > len(filled)


class LibsvmTable(Table):
    indexed = True

    def __init__(self, path: Path) -> None:
        self.name, self._path = repr(str(path)), path
        self.rows = sum(1 for _ in self._lines())

    def _lines(self) -> Iterator[tuple[int, str]]:
        for number, line in enumerate(read_lines(self._path, "data file"), 1):
            line = line.lstrip()
            if line and line[0] != "#":
                yield number, line

    def batches(self, rows: np.ndarray) -> Iterator[Shard]:
        for numbers, lines in pick_lines(self._lines(), rows):
            labels, pairs = zip(*((*line.partition("#")[0].split(None, 1), "")[:2] for line in lines), strict=True)
            if odd := next((i for i, label in enumerate(labels, 1) if ":" in label or "," in label), 0):
                raise InputError(f"{self.name}, line {numbers[odd - 1]}: {labels[odd - 1][:40]!r} is not one label")
            try:
                X = _parse(pairs)
            except (ValueError, OverflowError) as error:
                for number, text in zip(numbers, pairs, strict=True):
                    _diagnose(text, f"{self.name}, line {number}")
                raise InputError(f"{self.name}, lines {numbers[0]} to {numbers[-1]}: {error}") from None
            yield Shard(X, parse_labels(labels, self.name, "line", numbers))


def _parse(pairs: tuple[str, ...]) -> SparseRows:
    from sklearn.datasets import load_svmlight_file

    text = "".join(f"0 {row.rstrip()}\n" for row in pairs)
    X = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)[0]
    return type(X)((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), shape=X.shape)


def _diagnose(pairs: str, where: str) -> None:
    """Raise the error of one line, if it has one."""
    last = -1
    for pair in pairs.split():
        index, colon, value = pair.partition(":")
        if index == "qid":
            continue
        if is_number(index) and limits.DIMENSION <= float(index) < np.inf:
            limits.require_dimension(int(float(index)) + (float(index) == limits.DIMENSION), f"{where}: index {index}")
        if not (colon and index.isascii() and index.isdigit() and is_number(value)):
            raise InputError(f"{where}: {pair[:40]!r} is not index:value, a whole number and a number")
        if int(index) <= last:
            raise InputError(f"{where}: index {index} follows {last}, but indices must rise")
        last = int(index)
