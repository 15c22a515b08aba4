"""Edge lists and weight matrices from files."""

import re
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np

from mpidec import limits
from mpidec.data.dialect import Delimited
from mpidec.data.table import is_number
from mpidec.errors import InputError
from mpidec.files import require_file

_HEADING = re.compile(r"(source|target|from|to|src|dst|dest|start|end|u|v|i|j|(node|agent|vertex|host)[ _]?[12ab])")


def read_edge_list(path: Any) -> nx.Graph:
    """A graph from a file with the two ends of an edge on each line.

    Numbered nodes count from 0 or from 1. Other names become agents in natural order, n2 before n10.
    """
    file = Delimited(path, "edge list")
    rows = [(number, _uncommented(cells)) for number, cells in file.rows(2 * limits.EDGES + 9)]
    if len(rows) > 2 * limits.EDGES:
        raise InputError(f"{file.name} has more than the limit of {limits.EDGES:,} edges")
    rows = _without_heading(rows)
    if len(rows) == 1 and all(_HEADING.fullmatch(cell.lower()) for cell in rows[0][1]):
        raise InputError(f"{file.name} has a header, but no edges")
    for number, cells in rows:
        if len(cells) < 2 or not all(cells[:2]):
            raise InputError(f"{file.name}, line {number}: an edge needs two nodes, not {' '.join(cells)[:40]!r}")
        if cells[2:] != rows[0][1][2:] or len(cells) > 3 and cells[2][:1] != "{":
            raise InputError(
                f"{file.name}, line {number}: an edge list has two columns. Give weights as a matrix, with --weights"
            )
    edges: list[Any] = [cells[:2] for _, cells in rows]
    nodes: list[Any] = sorted({node for edge in edges for node in edge}, key=_natural)
    if any(map(_is_whole, nodes)):
        for number, cells in rows:
            if odd := [cell for cell in cells[:2] if not _is_whole(cell)]:
                raise InputError(f"{file.name}, line {number}: {odd[0][:40]!r} stands among node numbers")
        edges = [[int(float(node)) for node in edge] for edge in edges]
        nodes = sorted({node for edge in edges for node in edge})
        if nodes[0] <= 1 and nodes[-1] <= limits.AGENTS:  # a number that is left out is an agent with no edge
            nodes = list(range(nodes[0], nodes[-1] + 1))
    graph = nx.Graph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from(edges)
    return graph


def _uncommented(cells: list[str]) -> list[str]:
    return cells[: next((i for i, cell in enumerate(cells) if i > 1 and cell.startswith("#")), None)]


def _without_heading(rows: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """Leading rows are a title or a header if they are words above numbers, or end in a usual heading."""
    for first in range(min(5, len(rows) - 1), 0, -1):
        above, ends = rows[first - 1][1][:2], {node for _, cells in rows[first:] for node in cells[:2]}
        if not ends & set(above) and not any(_is_whole(cell) for _, cells in rows[:first] for cell in cells[:2]):
            headed = all(_HEADING.fullmatch(cell.lower()) for cell in above) and len(above) == 2
            titled = all(len(cells) == 1 for _, cells in rows[:first])
            if headed or titled or all(map(_is_whole, ends)):
                return rows[first:]
    return rows


def _is_whole(cell: str) -> bool:
    return is_number(cell) and float(cell).is_integer() and float(cell) >= 0


def _natural(name: str) -> list[Any]:
    return [(len(part), part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name))]


def read_matrix(path: Any) -> np.ndarray:
    """A square matrix from .npy or delimited text, where it may have titles, and row and column names."""
    if Path(path).suffix.lower() == ".npy":
        file = require_file(path, "weight matrix")
        try:
            return np.load(file, allow_pickle=False).astype(float)
        except (ValueError, EOFError) as error:
            raise InputError(f"cannot read weight matrix {str(path)!r}: {error}") from None
    text = Delimited(path, "weight matrix")
    rows = [(number, [cell.replace(",", ".") for cell in cells]) for number, cells in text.rows(limits.AGENTS + 9)]
    while len(rows) > 1 and _is_heading(rows[0][1], len(rows[-1][1]), len(rows)):
        rows = rows[1:]
    named = all(len(cells) == len(rows) + 1 for _, cells in rows)
    for number, cells in rows:
        if len(cells) - named != len(rows):
            raise InputError(
                f"{text.name}, line {number}: {len(cells)} entries, but W has {len(rows)} rows and is square"
            )
        if bad := next((c for c, cell in enumerate(cells, 1) if c > named and not is_number(cell)), 0):
            raise InputError(f"{text.name}, line {number}, column {bad}: {cells[bad - 1][:40]!r} is not a number")
    return np.array([cells[named:] for _, cells in rows], float)


def _is_heading(cells: list[str], width: int, rows: int) -> bool:
    numbers = [cell for cell in cells if is_number(cell)]
    counting = numbers in ([str(i + base) for i in range(rows - 1)] for base in (0, 1))
    return not numbers or (counting and rows >= width) or (rows > width and not is_number(cells[0]))
