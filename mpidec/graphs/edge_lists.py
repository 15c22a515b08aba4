"""Which rows and columns of a text file are edges: it may also have titles, counts, an index and weights."""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

import networkx as nx

from mpidec.data.dialect import Delimited
from mpidec.data.table import is_number
from mpidec.support import limits
from mpidec.support.errors import InputError

#: A line's number, and its cells.
Row = tuple[int, list[str]]
Node = int | str

#: A file's layout is worked out from this many rows, which also show at once that most large graphs are too large.
FIRST_ROWS = 100_000

_SUFFIX = r"([ _]?node)?([ _]?id)?"
_SOURCE = re.compile(rf"(source|from|src|start|u|i){_SUFFIX}|(node|agent|vertex|host)[ _]?[1a]", re.IGNORECASE)
_TARGET = re.compile(rf"(target|to|dst|dest|end|v|j){_SUFFIX}|(node|agent|vertex|host)[ _]?[2b]", re.IGNORECASE)
_WEIGHT = re.compile(r"weights?|w", re.IGNORECASE)
_ADD_HEADER = "Name the columns in a first line, such as 'source target weight'"


class GraphText(Delimited):
    """Delimited text that may also have ``%`` comments, and what networkx writes: attributes, and tuples as nodes."""

    def raw_lines(self) -> Iterator[str]:
        for line in super().raw_lines():
            line = unicodedata.normalize("NFC", line)
            if line.isspace() or line.lstrip().startswith("%"):
                line = "\n"
            elif attributes := "{" in line and re.search(r"\{('.*)?\}", line):
                weight = re.search(r"'weight': (?:np\.\w+\()?([-+.\de]+)", attributes[0])
                line = line.replace(attributes[0], weight[1] if weight else "1")
            yield re.sub(r"\([^()]*\)", r'"\g<0>"', line) if line.startswith("(") else line

    def rows(self, limit: int | None = None) -> list[Row]:
        rows = super().rows(limit)
        if blank := next((number for number, cells in rows if not cells), None):
            raise InputError(f"{self.name}, line {blank} has only empty cells")
        return rows


@dataclass
class Columns:
    source: int = 0
    target: int = 1
    weight: int | None = None


@dataclass
class EdgeList:
    """The nodes include those whose edges all have weight 0, and those that only a line of counts reveals."""

    nodes: set[Node] = field(default_factory=set)
    edges: list[tuple[Node, Node]] = field(default_factory=list)


def read_edge_list(file: GraphText, rows: list[Row]) -> EdgeList:
    """The edges of ``file``, whose first rows are ``rows``."""
    heading, body = _split_heading(_uncommented(rows))
    if not body:
        raise InputError(f"{file.name} has a header, but no edges")
    columns = _named_columns(heading, body) or _unnamed_columns(file.name, heading, body)
    if len(rows) == FIRST_ROWS:
        require_size(file.name, len(_edges(file.name, body[2:], columns).nodes), 0)
        require_size(file.name, 0, sum(1 for _ in itertools.islice(file.lines(), 2 * limits.EDGES + 9)) // 2 - 3)
        body = _uncommented(file.rows()[len(heading) :])
    if named_columns(heading):
        return _edges(file.name, body, columns)
    return _after_counts(file.name, body, columns) or _edges(file.name, body, columns)


def require_size(name: str, nodes: int, edges: int) -> None:
    """Refuse a graph that has at least this many nodes or edges, if that is too many."""
    for count, limit, what in ((nodes, limits.AGENTS, "nodes"), (edges, limits.EDGES, "edges")):
        if count > limit:
            raise InputError(f"{name} has more than the limit of {limit:,} {what}")


def is_whole(cell: str) -> bool:
    return is_number(cell) and float(cell).is_integer() and float(cell) >= 0


def named_columns(rows: Sequence[Row]) -> Columns | None:
    """The columns, if one of the first rows is a header with the usual names for the two ends."""
    for _, cells in rows[:5]:
        source, target, weight = (
            next((i for i, cell in enumerate(cells) if name.fullmatch(cell)), None)
            for name in (_SOURCE, _TARGET, _WEIGHT)
        )
        if source is not None and target is not None:
            return Columns(source, target, weight)
    return None


def _uncommented(rows: list[Row]) -> list[Row]:
    def start_of_comment(cells: list[str]) -> int | None:
        return next((i for i in range(2, len(cells)) if cells[i].startswith(("#", "%"))), None)

    return [(number, cells[: start_of_comment(cells)]) for number, cells in rows]


def _split_heading(rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """Leading rows are a title or a header if they are words above numbers, or end in a usual heading."""
    for first in range(min(5, len(rows)), 0, -1):
        heading, body = rows[:first], rows[first:]
        last, ends = heading[-1][1], {node for _, cells in body for node in cells[:2]}
        if len(last) > 2 and not last[0] and first < len(rows) and all(len(cells) == 1 for _, cells in heading[:-1]):
            return heading, body  # pandas and R leave the heading of their index empty
        if not ends & set(last[:2]) and not any(is_whole(cell) for _, cells in heading for cell in cells[:2]):
            titled = all(len(cells) == 1 for _, cells in heading)
            if named_columns(heading[-1:]) or (body and (titled or all(map(is_whole, ends)))):
                return heading, body
    return [], rows


def _named_columns(heading: list[Row], body: list[Row]) -> Columns | None:
    columns, names = named_columns(heading[-1:]), heading[-1][1] if heading else []
    if columns is None:
        return Columns(1, 2, 3 if len(names) > 3 else None) if len(names) > 2 and not names[0] else None
    if all(len(cells) == len(names) + 1 for _, cells in body) and _has_index(body):  # the index has no heading
        return Columns(columns.source + 1, columns.target + 1, None if columns.weight is None else columns.weight + 1)
    return columns


def _unnamed_columns(name: str, heading: list[Row], body: list[Row]) -> Columns:
    """The two ends come first, or after an index. A column of numbers after them is the weight."""
    width = len(body[-1][1])
    if not heading or len(heading[-1][1]) != width:
        counts = itertools.takewhile(lambda row: len(row[1]) != width and all(map(is_whole, row[1])), body[:2])
        body = body[len(list(counts)) :]
    for number, cells in body:
        if len(cells) != width and min(len(cells), width) > 1:
            raise InputError(
                f"{name}, line {number}: {len(cells)} columns, but the last line has {width}. "
                "Give each edge a line with the same columns, or end an adjacency list's name in .adjlist"
            )
    body = [row for row in body if len(row[1]) == width]
    if width <= 2:
        return Columns()
    thirds = [cells[2] for _, cells in body]
    if len(set(thirds)) > 1 and _has_index(body) and _is_tidy(body, 1):
        if _is_tidy(body, 0) and all(map(_is_weight, thirds)):
            raise InputError(f"{name}: the first column may be an index, or the third one weights. {_ADD_HEADER}")
        return Columns(1, 2, 3 if width > 3 else None)
    return Columns(weight=2 if len(set(thirds)) > 1 or _is_weight(thirds[0]) else None)


def _has_index(rows: list[Row]) -> bool:
    return any(all(cells[0] == str(i) for i, (_, cells) in enumerate(rows, base)) for base in (0, 1))


def _is_tidy(rows: list[Row], first: int) -> bool:
    """Whether two columns make a connected graph with no loop, on names or on numbers that leave none out."""
    graph = nx.Graph([cells[first : first + 2] for _, cells in rows])
    numbers = [float(node) for node in graph if is_number(node)]
    counted = all(map(is_whole, graph)) and min(numbers) <= 1 and max(numbers) - min(numbers) + 1 == len(graph)
    return (counted or not numbers) and nx.is_connected(graph) and not nx.number_of_selfloops(graph)


def _is_weight(cell: str) -> bool:
    return is_number(cell.replace(",", "."))


def _edges(name: str, rows: list[Row], columns: Columns) -> EdgeList:
    pairs, absent = [], set()
    for number, cells in rows:
        if len(cells) <= max(columns.source, columns.target) or not (cells[columns.source] and cells[columns.target]):
            raise InputError(f"{name}, line {number}: an edge needs two nodes, not {' '.join(cells)[:40]!r}")
        pairs.append((cells[columns.source], cells[columns.target]))
        if columns.weight is not None and columns.weight < len(cells) and (weight := cells[columns.weight]):
            if not _is_weight(weight):
                raise InputError(f"{name}, line {number}: {weight[:40]!r} is not a weight, which is a number")
            if float(weight.replace(",", ".")) == 0:
                absent.add(len(pairs) - 1)
    nodes: dict[str, Node] = {cell: cell for pair in pairs for cell in pair}
    if any(map(is_whole, nodes)):
        if odd := next((cell for cell in nodes if not is_whole(cell)), None):
            number = next(number for (number, _), pair in zip(rows, pairs, strict=True) if odd in pair)
            raise InputError(f"{name}, line {number}: {odd[:40]!r} stands among node numbers")
        nodes = {cell: int(Decimal(cell)) for cell in nodes}
    return EdgeList(set(nodes.values()), [(nodes[u], nodes[v]) for i, (u, v) in enumerate(pairs) if i not in absent])


def _after_counts(name: str, rows: list[Row], columns: Columns) -> EdgeList | None:
    """The edges, if the file starts with counts: ``nodes edges``, ``nodes nodes edges``, or each on its own line."""
    skipped = 2 if [len(cells) for _, cells in rows[:2]] == [1, 1] else 1
    cells, body = [cell for _, cells in rows[:skipped] for cell in cells], rows[skipped:]
    if not (body and all(map(is_whole, cells)) and (len(cells) < 3 or cells[:-1] == cells[:1] * 2)):
        return None
    n, m = int(float(cells[0])), int(float(cells[-1]))
    shaped_as_an_edge = len(rows[0][1]) == len(body[-1][1])
    if shaped_as_an_edge and len(body) not in (m, 2 * m):
        return None
    found = _edges(name, body, columns)
    if len(cells) == 1:
        return found if n in (len(found.nodes), len(body)) else None
    numbers = [node for node in found.nodes if isinstance(node, int)]
    base = 0 if 0 in numbers else 1
    has_gaps = len(found.nodes) < n and max(numbers, default=n + 1) < base + n
    edges = set(found.edges)
    listed = m == len(body) or (2 * m == len(body) and edges == {(v, u) for u, v in edges})
    if not (listed and (len(found.nodes) == n or has_gaps)):
        if shaped_as_an_edge:
            return None
        raise InputError(
            f"{name}, line {rows[0][0]} counts {n:,} nodes and {m:,} edges, "
            f"but {len(found.nodes):,} and {len(body):,} follow: correct that line, or delete it"
        )
    if shaped_as_an_edge and (n in numbers or m in numbers):  # as an edge, the line would join the graph
        if m == 1 or max(numbers) >= base + n:
            return None
        # If n is no node, and all other edges give the smaller node first, this line is not one of them.
        may_be_an_edge = n in numbers or any(int(u) > int(v) for u, v in edges if (v, u) not in edges)
        if has_gaps or (may_be_an_edge and n > m and not edges & {(n, m), (m, n)}):
            raise InputError(
                f"{name}, line {rows[0][0]}: {' '.join(cells)!r} may count the nodes and edges, or be an edge. "
                "Delete it if it counts them, and otherwise put the line 'source target' above it"
            )
    if has_gaps:
        require_size(name, n, m)
        found.nodes.update(range(base, base + n))
    return found
