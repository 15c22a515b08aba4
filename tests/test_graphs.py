import math
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from support import UNDIRECTED, Quadratics, error

import mpidec as md
from mpidec.graphs import GRAPHS, mixing


def listed(edges):
    return nx.Graph(tuple(map(int, edge.split("-"))) for edge in edges.split())


BOYD = listed("0-1 1-2 2-3 0-4 1-7 1-3 4-5 4-6 2-6 3-7 5-6 6-7 1-6")
SMALL = listed("0-1 0-2 0-3 1-2 1-4 1-5 1-6 1-7 2-3 2-4 3-4 4-5 4-6 4-7 5-6 5-7 6-7")
RULES = ["fdla", "best-constant", "local-degree", "max-degree", "metropolis"]
PATH, RING = math.cos(math.pi / 7), math.cos(2 * math.pi / 10)


@pytest.mark.parametrize(
    ("graph", "factors"),
    [
        (BOYD, [0.643331, 0.711858, 0.774303, 0.779254, 0.812555]),
        (SMALL, [0.6, 0.654941, 0.743153, 0.746225, 0.780227]),
        (nx.path_graph(7), [PATH] * 4 + [(1 + 2 * PATH) / 3]),
        (nx.cycle_graph(10), [(1 + RING) / (3 - RING)] * 2 + [1, 1, (1 + 2 * RING) / 3]),
        (nx.cycle_graph(9), [0.784735, 0.784735, 0.939693, 0.939693, 0.844030]),
        (nx.star_graph(5), [5 / 7, 5 / 7, 4 / 5, 4 / 5, 5 / 6]),
        (nx.complete_graph(6), [0, 0, 1 / 5, 1 / 5, 0]),
        (nx.hypercube_graph(3), [0.5, 0.5, 1, 1, 0.5]),
        (nx.petersen_graph(), [3 / 7, 3 / 7, 2 / 3, 2 / 3, 0.5]),
    ],
)
def test_known_convergence_factors(graph, factors):
    for rule, expected in zip(RULES, factors, strict=True):
        W = md.mixing_matrix(graph, rule)
        assert np.linalg.norm(W - 1 / len(W), 2) == pytest.approx(expected, abs=2e-6), rule
        assert mixing(graph, rule).factor == pytest.approx(expected, abs=2e-6)


def test_fdla_on_a_larger_graph_reaches_the_closed_form():
    assert mixing("path", "fdla", 36).factor == pytest.approx(math.cos(math.pi / 36), abs=1e-5)


@pytest.mark.parametrize("name", UNDIRECTED)
def test_every_topology_gives_a_doubly_stochastic_matrix(name):
    for n in (1, 2, 4, 8) if name == "hypercube" else (1, 2, 3, 5, 10, 12):
        graph = GRAPHS.build(name, n)
        W = md.mixing_matrix(graph)
        assert sorted(graph) == list(range(n)) and nx.number_of_selfloops(graph) == 0
        np.testing.assert_allclose([W.sum(0), W.sum(1)], 1)
        np.testing.assert_array_equal(W - np.diag(np.diag(W)) > 0, nx.to_numpy_array(graph, range(n)) > 0)


def test_shapes():
    assert md.graphs.ring(2).number_of_edges() == 1
    assert nx.is_isomorphic(md.graphs.hypercube(8), nx.hypercube_graph(3))
    assert nx.is_isomorphic(md.graphs.grid(12), nx.grid_2d_graph(3, 4))
    assert {degree for _, degree in md.graphs.torus(12).degree} == {4}
    assert set(md.graphs.exponential(16)[0]) == {1, 2, 4, 8, 12, 14, 15}


def test_a_large_ring_has_its_closed_form_spectrum():
    found = mixing("ring", None, 1000)
    assert found.gap == pytest.approx(2 / 3 * (1 - math.cos(2 * math.pi / 1000)), rel=1e-6)
    assert found.lambda_min == pytest.approx(-1 / 3, abs=1e-6)
    assert md.mixing_matrix(md.graphs.ring(1000), sparse=True).nnz == 3000


def test_relaxing_moves_the_smallest_eigenvalue():
    assert np.linalg.eigvalsh(md.mixing_matrix(BOYD, lambda_min=-1.6))[[0, -1]] == pytest.approx([-1.6, 1])


@pytest.mark.parametrize(
    ("graph", "weights", "message"),
    [
        (listed("0-1 1-2 3-4"), None, r"2 components are \{0, 1, 2\}, \{3, 4\}"),
        (nx.DiGraph([(0, 1)]), None, r"not strongly connected.*\{0\}, \{1\}"),
        (None, [[0.5, 0.5], [0.2, 0.8]], "not symmetric"),
        (None, [[0.5, 0.4], [0.4, 0.5]], "row 0 sums to 0.9"),
        (None, [[1.5, -0.5], [-0.5, 1.5]], "none above"),
        (nx.path_graph(3), np.full((3, 3), 1 / 3), "no such edge"),
        ("rnig", None, "Did you mean 'ring'"),
        ("hypercube", np.full((3, 3), 1 / 3), "power of two"),
    ],
)
def test_refusals(graph, weights, message):
    with pytest.raises(md.InputError, match=message):
        mixing(graph, weights)


@pytest.mark.parametrize(
    "text",
    [
        "0 1\n1 2\n2 3\n1 3\n",
        "1 2\n2 3\n3 4\n2 4",
        "\ufeffsource,target\r\n0,1\r\n1,2\r\n\r\n2,3\r\n1,3\r\n3,1\r\n2,2\r\n",
        "My network\nleft;right\n0;1\n1;2\n2;3\n1;3\n",
        "# comment\nn1\tn2\nn2\tn9\nn9\tn10\nn2\tn10\n",
        'From,To\nNew York,"Oslo, NO"\n"Oslo, NO",Paris\nParis,Zürich\nZürich,"Oslo, NO"\n',
        "0 1 {}\n1  2 {}\n 2 3 {}\n1 3 {}\n",
        "0 1 # first\n1 2\n2 3\n1 3\n",
        "0.000e+00 1.000e+00\n1.000e+00 2.000e+00\n2.000e+00 3.000e+00\n1.000e+00 3.000e+00\n",
    ],
)
def test_edge_lists_as_people_write_them(text):
    Path("my edges.TXT").write_text(text, newline="")
    assert mixing("my edges.TXT").edges.tolist() == [[0, 1], [1, 2], [1, 3], [2, 3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("4 2\n0 1\n1 3\n", r"\{2\}"),
        ("source,target\nn/a,1\n1,2\n", "line 2: 'n/a'"),
        ("source,target\n", "no edges"),
        ("0 1\n1\n1 2\n", "line 2"),
        ("0 1 0.5\n1 2 heavy\n", "line 2: 'heavy' is not a weight"),
        ("a b\nc d\nd e\n", r"\{a, b\}"),
    ],
)
def test_bad_edge_lists(text, message):
    Path("e.txt").write_text(text)
    with pytest.raises(md.InputError, match=message):
        mixing("e.txt")


@pytest.mark.parametrize(
    ("separator", "mark", "named"),
    [(",", ".", False), (" ", ".", False), (";", ",", False), ("\t", ".", True), (",", ".", True)],
)
def test_a_matrix_rounded_to_six_digits_still_gives_the_exact_solution(separator, mark, named):
    rows = [[f"{w:.6f}".replace(".", mark) for w in row] for row in md.mixing_matrix(BOYD)]
    if named:
        rows = [["", *map(str, range(8))], *([str(i), *row] for i, row in enumerate(rows))]
    Path("w.csv").write_text("\n".join(separator.join(row) for row in rows))
    np.testing.assert_allclose(md.mixing_matrix(None, "w.csv"), md.mixing_matrix(BOYD), atol=5e-6)
    problem = Quadratics(8, 5)
    assert error(problem.solve(md.NIDS(), weights="w.csv", rounds=3000, tol=0).x, problem.solution) < 1e-13
