"""Graph files as people have them."""

import gzip
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import scipy.io

import mpidec as md
from mpidec.graphs import files, mixing
from mpidec.support import limits

#: No renumbering maps this graph to itself.
EDGES = [[0, 1], [1, 2], [1, 3], [2, 3], [3, 4], [4, 5]]


def graph(kind=nx.Graph, label=int):
    """Its nodes are out of order, and it has one more edge, of weight 0."""
    made = kind()
    made.add_nodes_from(map(label, [3, 0, 5, 1, 4, 2]))
    made.add_edges_from((label(u), label(v), {"weight": 1.5 + u, "kind": "a, b"}) for u, v in EDGES)
    made.add_edge(label(0), label(5), weight=0.0, kind="none")
    return made


def matrix(kind=nx.Graph):
    return nx.to_numpy_array(graph(kind), range(6))


def lines(form, top="", base=0):
    return top + "".join(form.format(u=u + base, v=v + base, i=i) + "\n" for i, (u, v) in enumerate(EDGES))


def save_npy(array, path):
    with open(path, "wb") as file:
        np.save(file, array)


def save_market(array, path, **options):
    with open(path, "wb") as file:
        scipy.io.mmwrite(file, array, comment="two\nlines", **options)


def named_matrix(names):
    rows = [["", *names], *([name, *map(str, row)] for name, row in zip(names, matrix(), strict=True))]
    return "\n".join(map(",".join, rows))


TEXTS = [
    lines("{u} {v}", "6 6\n"),
    lines("{u} {v}", "6 6\n", base=1),
    lines("{u} {v}", "6\n6\n"),
    lines("{u} {v}", "6 6 6\n", base=1),
    lines("{u} {v} 0.5", "6 6\n"),
    lines("{u} {v}\n{v} {u}", "6 6\n"),
    lines("n{u} n{v}", "6 6\n", base=8),
    lines("\u00e9{u} e\u0301{v}"),
    lines("{u}0 {v}0", base=7),
    lines("{u} {v}", base=2**60),
    lines("{u} {v} 1 {i}", '% sym unweighted\n% 5" disks\n', base=1),
    lines("{u};{v};0,{i}5") + "0;5;0,0\n",
    lines("{i},{u},{v}", ",source,target\n"),
    lines("{i},{u},{v}", ",0,1\n"),
    lines("{i} {u} {v}"),
    lines('"{i}" {u} {v}', '"from" "to"\n'),
    lines("{i},2,{v},{u},Undirected", "Id,Weight,Target,Source,Type\n") + "6,0,5,0,Undirected\n",
    named_matrix("012345"),
    named_matrix("uvwxyz"),
]

WRITERS = {
    "edge list": lambda kind, path: nx.write_edgelist(graph(kind), path),
    "with commas": lambda kind, path: nx.write_edgelist(graph(kind), path, delimiter=","),
    "of tuples": lambda kind, path: nx.write_edgelist(graph(kind, lambda i: divmod(i, 3)), path),
    "with weights": lambda kind, path: nx.write_weighted_edgelist(graph(kind), path),
    "adjacency list": lambda kind, path: nx.write_adjlist(kind(EDGES), path),
    "multiline": lambda kind, path: nx.write_multiline_adjlist(graph(kind), path),
}
DECLARING_WRITERS = {
    "matrix": lambda kind, path: np.savetxt(path, matrix(kind)),
    "npy": lambda kind, path: save_npy(matrix(kind) > 0, path),
    "market": lambda kind, path: save_market(scipy.sparse.coo_array(matrix(kind)), path, field="pattern"),
    "dense market": lambda kind, path: save_market(matrix(kind), path),
    "graphml": lambda kind, path: nx.write_graphml(graph(kind), path),
    "gexf": lambda kind, path: nx.write_gexf(graph(kind, lambda i: f"n{i + 8}"), path),
    "gml": lambda kind, path: nx.write_gml(graph(kind), path),
}


def arcs(read):
    return sorted(map(list, nx.convert_node_labels_to_integers(read).edges))


@pytest.mark.parametrize("text", TEXTS)
def test_text(text):
    Path("g.txt").write_text(text)
    Path("g.gz").write_bytes(gzip.compress(text.replace("\n", "\r\n").encode("utf-8-sig")))
    assert mixing("g.txt").edges.tolist() == mixing("g.gz").edges.tolist() == EDGES


@pytest.mark.parametrize("name", WRITERS | DECLARING_WRITERS)
def test_what_libraries_write(name):
    write, declares = (WRITERS | DECLARING_WRITERS)[name], name in DECLARING_WRITERS
    write(nx.Graph, "g")
    assert mixing("./g").edges.tolist() == EDGES
    if declares:
        assert len(files.read_graph("g", directed=True).edges) == 2 * len(EDGES)
    write(nx.DiGraph, "g")
    assert files.read_graph("g").is_directed() == declares
    assert arcs(files.read_graph("g", directed=True)) == EDGES


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("5 4\n0 1\n1 2\n2 3\n3 4\n", [[0, 1], [1, 2], [2, 3], [3, 4]]),
        ("4 3\n1 2\n2 3\n3 4\n", [[0, 1], [1, 2], [2, 3]]),
        ("source target\n2 1\n1 0\n", [[0, 1], [1, 2]]),
        ("1 2\n0 1\n0 2\n", [[0, 1], [0, 2], [1, 2]]),
        ("2 1\n0 1\n", [[0, 1], [1, 2]]),
        ("3 2\n3 0\n3 1\n", [[0, 3], [1, 3], [2, 3]]),
        ("0 1\n1 2\n", [[0, 1], [1, 2]]),
        ("0 1 0\n1 0 1\n0 1 0\n", [[0, 1], [1, 2]]),
        ("3\n0 1 0\n1 0 1\n0 1 0\n", [[0, 1], [1, 2]]),
        ("0 1 1\n1 2 1\n2 3 1\n", [[0, 1], [1, 2], [2, 3]]),
        ("0 1 0.5\n1 2 0.2\n2 0 0.1\n", [[0, 1], [0, 2], [1, 2]]),
        ('graph [ node [id 0 label "x"] node [id 1 label "x"]' + " edge [source 0 target 1]" * 2 + "]", [[0, 1]]),
    ],
)
def test_small_files_that_look_alike(text, edges):
    Path("g.txt").write_text(text)
    assert mixing("g.txt").edges.tolist() == edges


def test_direction_follows_the_header_and_konects_comment():
    Path("g.txt").write_text(lines("{v} {u}", "% asym unweighted\nto from\n"))
    assert arcs(files.read_graph("g.txt")) == EDGES and files.read_graph("g.txt").is_directed()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3 2\n2 1\n1 0\n", "line 1: '3 2' may count.*source target"),
        ("3 2\n1 2\n1 3\n", "may count"),
        ("4 3\n1 2\n2 3\n1 4\n", "may count"),
        ("6 4\n0 1\n1 2\n2 3\n3 4\n", "may count"),
        ("5 9\n0 1 0.5\n1 2 0.5\n", "counts 5 nodes and 9 edges, but 3 and 2"),
        ("0 1 2\n1 2 3\n2 3 1\n", "may be a matrix"),
        ("0 1 2\n1 2 3\n2 3 4\n3 4 1\n4 0 2\n", "may be an index"),
        ("0 1 2\n1 2\n2 3 4 5\n3 4\n", "line 3.*adjlist"),
        ("0 1 0 0 1\n1 0 1 0 0\n", "must be square"),
        ("0 nan 1\n1 0 1\n1 1 0\n", "NaN"),
        ("% bip unweighted\n1 1\n1 2\n", "bipartite"),
        ("<graphml><graph>", "cannot read"),
        ("graph [ node [", "cannot read"),
        ("%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 2\n", "cannot read"),
        ("%%MatrixMarket matrix coordinate pattern general\n3 4 1\n1 2\n", "square"),
        ("%%MatrixMarket matrix coordinate pattern general\n1000000000 1000000000 1\n", "limit of 20,000 nodes"),
        ("%%MatrixMarket matrix coordinate pattern general\n9999 9999 90000000\n", "limit of 5,000,000 edges"),
        ("1000000000 2\n0 1\n1 3\n", "limit of 20,000 nodes"),
    ],
)
def test_ambiguous_and_bad_files(text, message):
    Path("g.txt").write_text(text)
    with pytest.raises(md.InputError, match=message):
        mixing("g.txt")


@pytest.mark.parametrize(("limit", "what"), [("AGENTS", "nodes"), ("EDGES", "edges")])
@pytest.mark.parametrize("name", WRITERS | DECLARING_WRITERS)
def test_limits(monkeypatch, name, limit, what):
    (WRITERS | DECLARING_WRITERS)[name](nx.Graph, "g")
    monkeypatch.setattr(limits, limit, 5)
    with pytest.raises(md.InputError, match=f"limit of 5 {what}"):
        mixing("./g")


def test_a_long_list_is_read_whole_unless_its_start_is_already_too_large():
    Path("g.txt").write_text("0 1\n" * 100_000 + "1 2\n")
    assert mixing("g.txt").edges.tolist() == [[0, 1], [1, 2]]
    Path("g.txt").write_text("".join(f"{i} {i + 1}\n" for i in range(100_000)) + 'never "reached\n')
    with pytest.raises(md.InputError, match="limit of 20,000 nodes"):
        mixing("g.txt")
