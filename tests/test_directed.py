"""Directed and changing graphs, against the papers' recursions in dense matrices and against scikit-learn."""

from collections import Counter
from pathlib import Path

import h5py
import networkx as nx
import numpy as np
import pytest
from sklearn import datasets, linear_model, preprocessing
from support import Quadratics, centres, cli, error

import mpidec as md
from mpidec.analysis import figures
from mpidec.analysis.graph_figure import draw_graphs

N, D, ROUNDS = 6, 5, 25
PROBLEM = Quadratics(N, D)
X0 = np.random.default_rng(1).standard_normal((N, D))
STEP = 0.1 / PROBLEM.L
grad = PROBLEM.gradients

#: Agents send to different numbers of others than they hear from.
UNBALANCED = nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (5, 0), (0, 3), (2, 0), (4, 0), (0, 2)])
#: No one of these is connected.
HALVES = [nx.Graph([(0, 1), (2, 3), (4, 5)]), nx.Graph([(1, 2), (2, 5), (3, 4)])]
DIRECTED_HALVES = [nx.DiGraph(list(UNBALANCED.edges)[start::2]) for start in (0, 1)]


def hears(graph):
    """Entry (i, j) is 1 if j sends to i."""
    whole = nx.empty_graph(N, type(graph))
    whole.add_edges_from(graph.edges)
    return nx.to_numpy_array(whole, range(N)).T


def row_stochastic(graph):
    A = hears(graph) + np.eye(N)
    return A / A.sum(1, keepdims=True)


def column_stochastic(graph):
    A = hears(graph) + np.eye(N)
    return A / A.sum(0)


def metropolis(graph):
    A = hears(graph)
    W = A / (1 + np.maximum.outer(A.sum(1), A.sum(1)))
    return W + np.diag(1 - W.sum(1))


def in_round(graphs, k):
    return graphs if isinstance(graphs, nx.Graph) else graphs(k) if callable(graphs) else graphs[k % len(graphs)]


def iterates(algorithm, graph, local=PROBLEM.local, x0=X0, rounds=ROUNDS, **options):
    md.solve(local, x0, algorithm, graph=graph, rounds=rounds, tol=0, out="run.h5", force=True, **options)
    with h5py.File("run.h5") as file:
        return file["checkpoint/x"][()]


DIRECTED = [UNBALANCED, DIRECTED_HALVES, lambda k: md.graphs.directed_random(N, seed=k)]
UNDIRECTED = [HALVES, md.graphs.matching(N, seed=3), lambda k: nx.gnp_random_graph(N, 0.3, seed=k)]


@pytest.mark.parametrize("graphs", DIRECTED)
def test_push_pull(graphs):
    x, y = X0, grad(X0)
    for k in range(ROUNDS):
        old, x = x, row_stochastic(in_round(graphs, k)) @ (x - STEP * y)
        y = column_stochastic(in_round(graphs, k)) @ y + grad(x) - grad(old)
    assert error(iterates(md.PushPull(STEP), graphs), x) < 1e-13


@pytest.mark.parametrize("graphs", DIRECTED)
def test_stochastic_gradient_push(graphs):
    v, w = X0, np.ones((N, 1))
    for k in range(ROUNDS):
        C = column_stochastic(in_round(graphs, k))
        v, w = C @ (v - STEP * grad(v / w)), C @ w
    assert error(iterates(md.PushSum(STEP), graphs), v / w) < 1e-13


@pytest.mark.parametrize("graphs", [*UNDIRECTED, md.graphs.one_peer(N), md.graphs.directed_ring(N)])
def test_dgd_and_gradient_tracking(graphs):
    plain, x, s = X0, X0, grad(X0)
    for k in range(ROUNDS):
        graph = in_round(graphs, k)
        W = row_stochastic(graph) if graph.is_directed() else metropolis(graph)
        plain, old, x = W @ plain - STEP * grad(plain), x, W @ (x - STEP * s)
        s = W @ (s + grad(x) - grad(old))
    assert error(iterates(md.DGD(STEP), graphs), plain) < 1e-13
    assert error(iterates(md.GradientTracking(STEP), graphs), x) < 1e-13


def test_mixing_matrices_and_given_weights():
    np.testing.assert_allclose(md.mixing_matrix(UNBALANCED), row_stochastic(UNBALANCED))
    np.testing.assert_allclose(md.mixing_matrix(UNBALANCED, stochastic="columns"), column_stochastic(UNBALANCED))
    lazy = (np.eye(N) + column_stochastic(UNBALANCED)) / 2
    expected = lazy @ (X0 - STEP * grad(X0)) / lazy.sum(1, keepdims=True)
    assert error(iterates(md.PushSum(STEP), UNBALANCED, weights=lazy, rounds=1), expected) < 1e-14
    assert error(iterates(md.PushSum(STEP), None, weights=lazy, directed=True, rounds=1), expected) < 1e-14
    with pytest.raises(md.InputError, match="must all sum to 1, but only its columns"):
        iterates(md.PushPull(STEP), UNBALANCED, weights=lazy)


@pytest.mark.parametrize("n", [2, 8, 32])
@pytest.mark.parametrize("method", [md.DGD(1), md.PushSum(1)])
def test_one_peer_averaging_is_exact_after_log_n_rounds(method, n):
    x0, flat = np.random.default_rng(0).integers(0, 999, (n, 3)).astype(float), md.Smooth(np.sum, np.zeros_like)
    rounds = n.bit_length() - 1
    assert (iterates(method, "one-peer", lambda i: flat, x0, rounds, agents=n) == x0.mean(0)).all()
    assert md.load("run.h5").edges["messages"].sum() == n * rounds * (1 + isinstance(method, md.PushSum))
    assert n == 2 or (iterates(method, "one-peer", lambda i: flat, x0, rounds - 1, agents=n) != x0.mean(0)).any()


@pytest.mark.parametrize(
    ("name", "graph"),
    [
        ("push-pull", {"graph": UNBALANCED}),
        ("push-pull", {"graph": "directed-ring"}),
        ("push-pull", {"graph": DIRECTED_HALVES}),
        ("push-pull", {"graph": "directed-random", "link_failure": 0.3}),
        ("gradient-tracking", {"graph": HALVES}),
        ("gradient-tracking", {"graph": "one-peer"}),
        ("gradient-tracking", {"graph": "matching"}),
        ("gradient-tracking", {"graph": "ring", "link_failure": 0.5}),
    ],
)
def test_defaults_reach_scikit_learns_solution(name, graph):
    X, y = datasets.load_breast_cancer(return_X_y=True)
    model = linear_model.LogisticRegression(
        C=1 / (0.1 * len(y)), fit_intercept=False, solver="newton-cholesky", tol=1e-14
    )
    result = md.run(data="breast-cancer", problem="logistic:l2=0.1", split="label", agents=N, algorithm=name, **graph)
    assert result.status == "converged" and error(result.x, model.fit(preprocessing.scale(X), y).coef_[0]) < 1e-6


@pytest.mark.parametrize("graph", [UNBALANCED, "directed-ring", DIRECTED_HALVES])
def test_push_sum_by_default_gains_a_digit_in_ten_times_the_rounds(graph):
    short, long = (error(PROBLEM.solve("push-sum", graph=graph, rounds=k).x, PROBLEM.solution) for k in (1000, 10_000))
    assert long < short / 5 and long < 2e-3


def test_float32_push_pull_does_not_drift():
    p = Quadratics(N, 20, dtype=np.float32)
    errors = p.solve("push-pull", graph=UNBALANCED, rounds=30_000, tol=0, reference=p.solution).history["error"]
    assert errors[-15:].max() < 3e-6


@pytest.mark.parametrize("graphs", [*DIRECTED, *UNDIRECTED])
def test_only_each_rounds_edges_are_charged(graphs):
    result = PROBLEM.solve(md.PushSum(STEP), graph=graphs, rounds=300, tol=0, record_every=1)
    edges = [list(in_round(graphs, k).to_directed().edges) for k in range(300)]
    uses = Counter(edge for those in edges for edge in those)
    recorded = dict(zip(map(tuple, result.edges["links"].tolist()), result.edges["payload_bytes"], strict=True))
    assert recorded == {edge: count * 8 * (D + 1) for edge, count in uses.items()}
    assert np.diff(result.history["edge_bytes"]).tolist() == [len(those) * 8 * (D + 1) for those in edges]


def test_links_fail_both_ways_at_their_rate_and_by_the_seed():
    first, again, other = (
        PROBLEM.solve("dgd", link_failure=0.25, rounds=1000, seed=seed).edges["messages"] for seed in (0, 0, 1)
    )
    assert (first[:N] == first[N:]).all() and first == pytest.approx(750, abs=45)
    assert (first == again).all() and (first != other).any()


@pytest.mark.parametrize(
    ("algorithm", "options", "message"),
    [
        *(
            (name, {"graph": HALVES}, "changing graph: use gradient-tracking")
            for name in ("nids", "extra", "lead", "choco")
        ),
        ("apapc", {"link_failure": 0.1}, "not known to work on a changing graph"),
        ("nids", {"graph": "directed-ring"}, "directed graph: use gradient-tracking, push-pull"),
        ("dgd", {"graph": UNBALANCED}, "not doubly stochastic: use push-pull"),
        ("gradient-tracking", {"graph": "one-peer", "link_failure": 0.1}, "use push-pull"),
        (
            "dgd",
            {"graph": lambda k: UNBALANCED if k == 40 else md.graphs.ring(N)},
            r"agent 3 sends to 1 agent\(s\) but hears from 2",
        ),
        ("dore", {"link_failure": 0.1}, "takes no graph"),
        ("push-pull", {"graph": nx.path_graph(N, nx.DiGraph)}, "not strongly connected"),
        ("dgd", {"graph": [HALVES[0], HALVES[0]]}, r"even together.*\{0, 1\}, \{2, 3\}"),
        ("dgd", {"graph": lambda k: nx.gnp_random_graph(N, 0.5)}, "must depend on the round alone"),
        ("dgd", {"graph": lambda k: nx.path_graph(N + 1)}, "the agents 0 to 5"),
        ("dgd", {"graph": lambda k: None}, "must return a networkx graph"),
        ("dgd", {"graph": md.graphs.ring}, "with brackets"),
        ("dgd", {"graph": HALVES, "weights": "fdla"}, "leave the weights out"),
        ("dgd", {"graph": "ring", "directed": True}, "this graph is undirected"),
        ("dgd", {"weights": "laplacian", "link_failure": 0.1}, "positive on each edge and on its diagonal"),
        ("dgd", {"link_failure": 1}, "at most 0.99"),
        ("dgd:lambda_min=0", {"graph": HALVES}, "no single symmetric W"),
    ],
)
def test_refusals(algorithm, options, message):
    with pytest.raises(md.InputError, match=message):
        PROBLEM.solve(algorithm, rounds=50, **options)


def test_a_users_method_says_which_graphs_it_suits():
    class Averaging:
        def init(self, net):
            return md.State(x=net.x0(), m=net.scratch(), gossip=net.gossip())

        def step(self, s, f, k):
            s.gossip.start(s.x)
            s.x = s.x - s.gossip.finish(s.m)

    with pytest.raises(md.InputError, match="graphs = 'balanced'"):
        iterates(Averaging(), HALVES)
    Averaging.graphs = "balanced"
    assert error(iterates(Averaging(), HALVES, rounds=2), metropolis(HALVES[1]) @ metropolis(HALVES[0]) @ X0) < 1e-15


def test_a_resume_on_another_graph_is_refused():
    md.solve(centres(2), np.zeros(2), "push-pull", graph=DIRECTED_HALVES, rounds=3, out="run.h5")
    for graph in (DIRECTED_HALVES[::-1], [half.reverse() for half in DIRECTED_HALVES]):
        with pytest.raises(md.InputError, match="graph has changed"):
            md.solve(centres(2), np.zeros(2), "push-pull", graph=graph, rounds=6, out="run.h5", resume=True)


def test_the_command_reads_shows_and_draws_direction():
    Path("edges.txt").write_text("0 1\n1 2\n2 0\n0 2\n")
    out = cli("graph", "edges.txt", "--directed", "--out", "graph.png").out
    assert (
        "4 directed edges" in out and "0 -> 1, 2\n  1 -> 2\n  2 -> 0" in out and "methods: push-sum, push-pull\n" in out
    )
    assert "in each of 3 graphs" in cli("graph", "one-peer", "-n", 8).out
    job = ["--data", "synthetic", "--graph", "edges.txt", "--directed", "--algorithm", "push-pull"]
    cli("run", *job, "--rounds", 5, "--out", "run.h5")
    assert "(directed)" in cli("resume", "run.h5", "--rounds", 9).out
    image = figures.draw_links([md.load("run.h5")]).axes[0].images[0].get_array()
    assert (~image.mask).tolist() == [[False, True, True], [False, False, True], [True, False, False]]
    panels = draw_graphs(md.graphs.resolve("one-peer", agents=8)).axes
    assert [len(panel.patches) for panel in panels] == [8, 8, 8]


def _spheres(i):
    return md.Smooth(lambda x: np.sum((x - i) ** 2) / 2, lambda x: x - i, L=1)


@pytest.mark.parametrize("seed", range(3))
def test_push_sum_is_stable_when_most_links_fail(seed):
    def local(i):
        return md.Smooth(lambda x: np.sum((x - i) ** 2) / 2, lambda x: x - i, L=1, mu=1)

    options = {"graph": "directed-random", "agents": 16, "link_failure": 0.7, "seed": seed, "rounds": 1500}
    assert md.solve(local, np.zeros(1), md.PushSum(), **options).x == pytest.approx(7.5, abs=0.1)


@pytest.mark.parametrize(("idle_rounds", "most_rounds"), [(2, 1000), (5, 2500), (30, 20_000)])
def test_push_pull_is_damped_when_halves_seldom_meet(idle_rounds, most_rounds):
    graphs = [nx.Graph([(0, 1), (2, 3)])] * idle_rounds + [nx.Graph([(1, 2)])]
    result = md.solve(_spheres, np.zeros(1), md.PushPull(), graph=graphs, rounds=most_rounds)
    assert result.status == "converged" and result.x == pytest.approx(1.5, abs=1e-6)


def test_the_default_step_is_not_misled_by_the_first_rounds():
    def graph(k):
        return nx.complete_graph(12) if k < 3 else nx.cycle_graph(12, nx.DiGraph)

    assert md.solve(_spheres, np.zeros(1), md.GradientTracking(), graph=graph).x == pytest.approx(5.5, abs=1e-6)


def test_waiting_for_an_edge_is_not_a_stall():
    graphs = [nx.Graph([(0, 1), (2, 3)])] * 1000 + [nx.Graph([(1, 2)])]
    assert md.solve(_spheres, np.zeros(1), md.PushPull(0.3), graph=graphs, rounds=900).status == "round-limit"


@pytest.mark.parametrize("stochastic", ["rows", "columns"])
def test_push_pull_says_what_a_given_matrix_lacks(stochastic):
    weights = md.mixing_matrix(UNBALANCED, stochastic=stochastic)
    with pytest.raises(md.InputError, match=f"only its {stochastic} do: leave the weights out"):
        md.solve(_spheres, np.zeros(1), md.PushPull(), graph=UNBALANCED, weights=weights)
