"""Graphs and weight matrices from files. The content decides the format."""

import contextlib
import io
import itertools
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path

import networkx as nx
import numpy as np

from mpidec.data.table import is_number
from mpidec.graphs.edge_lists import FIRST_ROWS, GraphText, Row, is_whole, named_columns, read_edge_list, require_size
from mpidec.support import limits
from mpidec.support.errors import InputError
from mpidec.support.files import read_lines, require_file

#: Text that networkx reads: how it starts, how each of its nodes and edges starts, and the reader.
_MARKUP: list[tuple[str, str, str, Callable[[str], nx.Graph]]] = [
    (r"\A(?=\s*<)[\s\S]*<graphml", r"<node\s", r"<edge\s", nx.parse_graphml),
    (r"\A(?=\s*<)[\s\S]*<gexf", r"<node\s", r"<edge\s", lambda text: nx.read_gexf(io.StringIO(text))),
    (r"(?m)^\s*graph\s*\[", r"\bnode\s*\[", r"\bedge\s*\[", lambda text: _parse_gml(text)),
]


def read_graph(path: str | Path, directed: bool = False) -> nx.Graph:
    """A graph from an edge or adjacency list, an adjacency matrix, or a Matrix Market, GraphML, GEXF or GML file.

    Nodes are in rising order if they are numbers, and otherwise in natural order, n2 before n10. Weights are not
    kept, but a weight of 0 means that there is no edge.

    It is a ``DiGraph`` if ``directed`` is true, the file says so, or its matrix is not symmetric. The edge or entry
    (i, j) then means that i sends to j. An edge of a file that says it is undirected goes both ways.
    """
    name = repr(str(path))
    with require_file(path, "graph file").open("rb") as file:
        if file.read(6) == b"\x93NUMPY":
            return _from_matrix(name, _read_npy(path, "graph file"), directed)
    start = "".join(itertools.islice(read_lines(path, "graph file"), 50))
    if start.lstrip().lower().startswith("%%matrixmarket"):
        return _read_matrix_market(path, directed)
    for opening, node, edge, parse in _MARKUP:
        if re.search(opening, start):
            text = "".join(read_lines(path, "graph file"))
            require_size(name, len(re.findall(node, text)), len(re.findall(edge, text)) // 2)
            with _reading(name):
                graph = parse(text.strip())
                return _from_networkx(name, graph.to_directed() if directed else graph)
    if re.match(r"#.*\n# GMT ", start) or ".adjlist" in Path(str(path).lower()).suffixes:
        return _read_adjacency_list(path, directed)
    if re.match(r"%\s*bip\b", start):
        raise InputError(f"{name} is bipartite, and numbers both sides from 1: give each node its own number")
    text_file = GraphText(path, "graph file")
    require_size(name, max(len(cells) for _, cells in text_file.rows(5)) - 1, 0)
    rows = text_file.rows(FIRST_ROWS)
    if _is_matrix(name, rows):
        return _from_matrix(name, _text_matrix(name, rows), directed)
    found = read_edge_list(text_file, rows)
    return _graph(name, found.nodes, found.edges, directed or bool(re.match(r"%\s*asym\b", start)))  # as KONECT says it


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each parser has errors of its own
        raise InputError(f"cannot read {name}: {error}") from None


def _graph(
    name: str, nodes: Iterable[Hashable], edges: Iterable[tuple[Hashable, Hashable]], directed: bool
) -> nx.Graph:
    nodes, edges = list(nodes), set(edges)
    require_size(name, len(nodes), len(edges) - (0 if directed else sum((v, u) in edges for u, v in edges) // 2))
    graph = nx.DiGraph() if directed else nx.Graph()
    graph.add_nodes_from(sorted(nodes, key=_natural))
    graph.add_edges_from((u, v) for u, v in edges if u != v)
    return graph


def _natural(node: Hashable) -> list[str | tuple[int, str]]:
    return [(len(part), part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", str(node)))]


def _from_networkx(name: str, graph: nx.Graph) -> nx.Graph:
    if all(re.fullmatch(r"0|[1-9][0-9]*", str(node)) for node in graph):
        graph = nx.relabel_nodes(graph, int)
    edges = [(u, v) for u, v, weight in graph.edges(data="weight") if weight != 0]
    return _graph(name, graph, edges, graph.is_directed())


def _parse_gml(text: str) -> nx.Graph:
    """Public collections repeat edges and labels, which networkx refuses by default."""
    graph = nx.parse_gml(re.sub(r"\bmultigraph\s+\d|(^\s*graph\s*\[)", _as_multigraph, text, flags=re.M), label="id")
    labels = nx.get_node_attributes(graph, "label")
    return nx.relabel_nodes(graph, labels) if len(set(labels.values())) == len(graph) else graph


def _as_multigraph(match: re.Match[str]) -> str:
    return f"{match[1]} multigraph 1 " if match[1] else ""


def _read_adjacency_list(path: str | Path, directed: bool) -> nx.Graph:
    """Either of networkx's two kinds. The one with a line for each neighbour has attributes in braces."""
    name, lines = repr(str(path)), []
    for line in read_lines(path, "graph file"):
        if line.strip() and not line.startswith("#"):
            lines.append(line.strip())
            require_size(name, 0, len(lines) // 2 - limits.AGENTS)
    multiline = any(line.endswith("}") for line in lines)
    require_size(name, sum(not line.endswith("}") for line in lines), 0)
    parse = nx.parse_multiline_adjlist if multiline else nx.parse_adjlist
    with _reading(name):
        return _from_networkx(name, parse(iter(lines), create_using=nx.DiGraph if directed else nx.Graph))


def _read_matrix_market(path: str | Path, directed: bool) -> nx.Graph:
    from scipy import sparse
    from scipy.io import mminfo, mmread

    name, lines = repr(str(path)), filter(str.strip, read_lines(path, "graph file"))
    header = next(lines).lstrip() + next((line for line in lines if not line.startswith("%")), "")
    with _reading(name):
        height, width, entries, form, *_ = mminfo(io.BytesIO(header.encode()))
        require_size(name, max(height, width), entries // 2 if form == "coordinate" else 0)
        matrix = sparse.coo_array(mmread(io.BytesIO("".join([header, *lines, "\n"]).encode())))
    _require_square(name, matrix.shape)
    return _from_entries(name, height, matrix.row, matrix.col, matrix.data, directed)


def _require_square(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise InputError(f"{name} must hold a square matrix, not one of shape {shape}")


def _from_matrix(name: str, matrix: np.ndarray, directed: bool) -> nx.Graph:
    _require_square(name, matrix.shape)
    require_size(name, 0, (int(np.count_nonzero(matrix)) - len(matrix)) // 2)
    i, j = matrix.nonzero()
    return _from_entries(name, len(matrix), i, j, matrix[i, j], directed)


def _from_entries(name: str, n: int, i: np.ndarray, j: np.ndarray, values: np.ndarray, directed: bool) -> nx.Graph:
    if not np.isfinite(values).all():
        raise InputError(f"{name} holds NaN or infinity: write 0 where there is no edge")
    edges = set(zip(i[values != 0].tolist(), j[values != 0].tolist(), strict=True))
    return _graph(name, range(n), edges, directed or any((v, u) not in edges for u, v in edges))


def _is_matrix(name: str, rows: list[Row]) -> bool:
    """Whether delimited text is an adjacency matrix. A few edges with weights can look like one."""
    last, body = rows[-1][1], [cells for _, cells in _without_matrix_heading(rows)]
    if len(last) < 2 or not all(is_number(cell.replace(",", ".")) for cell in last[1:]):
        return False
    if len(body) < len(rows) and rows[-len(body) - 1][1][-len(body) :] == [cells[0] for cells in body]:
        return len(last) == len(body) + 1 > 3  # its rows and columns have the same names
    if len(last) > 4 or named_columns(rows):
        return not named_columns(rows)
    if not all(len(cells) == len(body) and all(is_number(cell.replace(",", ".")) for cell in cells) for cells in body):
        return False
    if not all(is_whole(cell) for cells in body for cell in cells[:2]):
        return True
    matrix = _text_matrix(name, rows)
    if len(matrix) == 2 or (matrix.diagonal().any() and (matrix != matrix.T).any() and matrix.max() > 1):
        return False
    ends = {frozenset(pair) for pair in matrix[:, :2].tolist()}
    if len(ends) == len(matrix) and all(len(pair) == 2 for pair in ends) and matrix[:, 2].all():
        raise InputError(
            f"{name} may be a matrix of {len(matrix)} nodes, or a list of {len(matrix)} edges with weights. Save a "
            "matrix as .npy, or name an edge list's columns in a first line, such as 'source target weight'"
        )
    return True


def read_matrix(path: str | Path) -> np.ndarray:
    """A square matrix from .npy or delimited text, where it may have titles, and row and column names."""
    if Path(path).suffix.lower() == ".npy":
        return np.array(_read_npy(path, "weight matrix"), float)
    text = GraphText(path, "weight matrix")
    return _text_matrix(text.name, text.rows(limits.AGENTS + 9))


def _read_npy(path: str | Path, what: str) -> np.ndarray:
    name = repr(str(path))
    with _reading(f"{what} {name}"):
        matrix = np.load(require_file(path, what), mmap_mode="r", allow_pickle=False)
        if matrix.dtype.kind not in "fiub":
            raise ValueError(f"it holds {matrix.dtype}, not real numbers")
    require_size(name, min(matrix.shape, default=0), 0)
    return matrix


def _without_matrix_heading(rows: list[Row]) -> list[Row]:
    first = 0
    while first < min(9, len(rows) - 1) and _is_heading(rows[first][1], len(rows[-1][1]), len(rows) - first):
        first += 1
    return rows[first:]


def _text_matrix(name: str, rows: list[Row]) -> np.ndarray:
    rows = [(number, [cell.replace(",", ".") for cell in cells]) for number, cells in _without_matrix_heading(rows)]
    named = all(len(cells) == len(rows) + 1 for _, cells in rows)
    for number, cells in rows:
        if len(cells) - named != len(rows):
            raise InputError(
                f"{name}, line {number}: {len(cells)} entries, but the matrix has {len(rows)} rows and must be square"
            )
        if bad := next((c for c, cell in enumerate(cells, 1) if c > named and not is_number(cell)), 0):
            raise InputError(f"{name}, line {number}, column {bad}: {cells[bad - 1][:40]!r} is not a number")
    return np.array([cells[named:] for _, cells in rows], float)


def _is_heading(cells: list[str], width: int, rows: int) -> bool:
    numbers = [cell for cell in cells if is_number(cell.replace(",", "."))]
    counting = numbers in ([str(i + base) for i in range(rows - 1)] for base in (0, 1))
    titled = rows > width and (not numbers or numbers[0] != cells[0] or cells == [str(width)])  # or it gives the size
    return not numbers or (counting and rows >= width) or titled
