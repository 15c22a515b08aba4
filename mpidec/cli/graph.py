"""``mpidec graph``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mpidec.cli.tables import print_table
from mpidec.support import limits

if TYPE_CHECKING:
    from mpidec.graphs import GraphSequence, Mixing

#: Above this many agents, FDLA's weights are found only when asked for.
_QUICK_FDLA = 64
#: Up to this many agents, each eigenvalue or each agent's edges are listed.
_LISTED_AGENTS = 24


def graph(
    name: Annotated[str | None, typer.Argument(metavar="[GRAPH]", help="A topology or a graph file.")] = None,
    named: Annotated[str | None, typer.Option("--graph", help="The same, as `mpidec run` takes it.")] = None,
    agents: Annotated[int | None, typer.Option("--agents", "-n", help="By default a file's nodes, or 10.")] = None,
    weights: Annotated[str | None, typer.Option(help="A weight rule or matrix file; by default metropolis.")] = None,
    directed: Annotated[bool, typer.Option("--directed", help="Read the file's edges as one-way.")] = False,
    link_failure: Annotated[float | None, typer.Option(help="The chance that an edge is missing from a round.")] = None,
    out: Annotated[Path | None, typer.Option(help="Draw the graph into this PNG, PDF or SVG file.")] = None,
) -> None:
    """Print how well a graph mixes and which methods it suits, and draw it."""
    from mpidec.graphs import resolve

    count, name = 10 if agents is None else agents, name or named
    graphs = resolve(name, weights, count, fit=agents is not None, directed=directed, link_failure=link_failure)
    print(f"{name or 'ring'}: {graphs.agents} agent{'s' * (graphs.agents != 1)}, {_edges_and_degrees(graphs)}")
    if graphs.symmetric:
        _report_spectrum(graphs, weights or "metropolis")
    else:
        _report_trial(graphs)
    if out:
        from mpidec.analysis.figures import save
        from mpidec.analysis.graph_figure import draw_graphs

        save(draw_graphs(graphs), out)
        print(f"\nwrote {out}")


def _edges_and_degrees(graphs: "GraphSequence") -> str:
    def span(values: list[int]) -> str:
        return f"{min(values)} to {max(values)}" if min(values) < max(values) else str(values[0])

    counts = [len(snapshot.pairs) for snapshot in graphs.snapshots]
    edges = f"{span(counts)} {'directed ' * graphs.directed}edge{'s' * (max(counts) != 1)}"
    sent, heard = ([int(d) for snapshot in graphs.snapshots for d in snapshot.degrees()[side]] for side in (0, 1))
    degrees = f"out-degrees {span(sent)}, in-degrees {span(heard)}" if graphs.directed else f"degrees {span(sent)}"
    turns = " in each round" if graphs.function else f" in each of {len(counts)} graphs" * (len(counts) > 1)
    failing = f"; each edge fails with chance {graphs.link_failure:g}" * bool(graphs.link_failure)
    return f"{edges}{turns}, {degrees}{failing}"


def _report_spectrum(graphs: "GraphSequence", chosen_rule: str) -> None:
    import networkx as nx
    import numpy as np

    from mpidec.graphs import WEIGHTS, mixing

    chosen, n = graphs.require_mixing(), graphs.agents
    ends = f"1, {1 - chosen.gap:.6g}, ..., {chosen.lambda_min:.6g}"
    if n <= _LISTED_AGENTS:
        eigenvalues = np.linalg.eigvalsh(graphs.plan().edges(0).matrix(n).toarray())
        ends = ", ".join(f"{round(value, 6) + 0:.6g}" for value in eigenvalues[::-1])
    print(f"eigenvalues of W ({chosen_rule}): {ends}\n")

    shape = nx.empty_graph(n)
    shape.add_edges_from(chosen.edges.tolist())
    rules = [rule for rule in WEIGHTS.parts if rule != "max-degree" and (rule != "fdla" or n <= _QUICK_FDLA)]
    found = {rule: chosen if rule == chosen_rule else mixing(shape, rule) for rule in rules}
    found.setdefault(chosen_rule, chosen)
    print_table(
        ["weights", "convergence factor", "lambda_2", "lambda_min", "chi"],
        [
            [rule, f"{w.factor:.6f}", f"{1 - w.gap:.6f}", f"{w.lambda_min:.6f}", f"{w.chi:.4g}"]
            for rule, w in found.items()
        ],
    )
    if "fdla" not in found and n <= limits.FDLA_AGENTS:
        print("fdla takes a while at this size: ask for it with --weights fdla")
    print()
    print_table(["method", "largest stepsize"], _stepsizes(chosen))


def _stepsizes(mixing: "Mixing") -> list[list[str]]:
    from mpidec.algorithms import ALGORITHMS
    from mpidec.algorithms.decentralized.base import Decentralized

    rows = []
    for name, make in ALGORITHMS.parts.items():
        if isinstance(method := make(), Decentralized):
            valid = mixing.lambda_min > method.lowest_eigenvalue + 1e-9
            bound = f"{method.stepsize_bound(mixing.lambda_min):.6g} / L" if valid else "none: lambda_min is too low"
            rows.append([name, bound])
    return rows


def _report_trial(graphs: "GraphSequence") -> None:
    """There is no spectrum to show, so averaging is tried."""
    from mpidec.algorithms import ALGORITHMS, Traits
    from mpidec.graphs.survey import survey

    if graphs.directed and not graphs.changing and graphs.agents <= _LISTED_AGENTS:
        pairs = graphs.snapshots[0].pairs.tolist()
        for agent in range(graphs.agents):
            print(f"  {agent} -> {', '.join(str(j) for i, j in pairs if i == agent)}")
    sums = graphs.snapshots[0].sums
    found = survey(graphs, "both" if graphs.balanced else "columns" if sums == "both" else sums)
    outcome = "brings" if found.agreed else "does not bring"
    print(f"\naveraging {outcome} the agents 10,000 times closer in {found.rounds:,} round{'s' * (found.rounds != 1)}")
    print(f"weights: {'doubly stochastic' if graphs.balanced else 'row- or column-stochastic, as the method needs'}")
    traits = {name: Traits.of(make()) for name, make in ALGORITHMS.parts.items()}
    print("methods: " + ", ".join(name for name, known in traits.items() if not known.master and known.suits(graphs)))
