"""``mpidec graph``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mpidec.cli.tables import print_table
from mpidec.support import limits

if TYPE_CHECKING:
    from mpidec.graphs import Mixing

#: Above this many agents, FDLA's weights are found only when asked for.
_QUICK_FDLA = 64


def graph(
    name: Annotated[str | None, typer.Argument(metavar="[GRAPH]", help="A topology or an edge list file.")] = None,
    named: Annotated[str | None, typer.Option("--graph", help="The same, as `mpidec run` takes it.")] = None,
    agents: Annotated[int | None, typer.Option("--agents", "-n", help="By default a file's nodes, or 10.")] = None,
    weights: Annotated[str | None, typer.Option(help="A weight rule or matrix file; by default metropolis.")] = None,
    out: Annotated[Path | None, typer.Option(help="Draw the network into this PNG, PDF or SVG file.")] = None,
) -> None:
    """Print a network's spectrum, convergence factors and largest stepsizes, and draw it."""
    import networkx as nx
    import numpy as np

    from mpidec.graphs import WEIGHTS, mixing

    chosen = mixing(name or named, weights, 10 if agents is None else agents, fit=agents is not None)
    n, degrees = chosen.agents, np.bincount(chosen.edges.ravel(), minlength=1)
    print(
        f"{name or named or 'ring'}: {n} agents, {len(chosen.edges)} edges, degrees {degrees.min()} to {degrees.max()}"
    )
    ends = f"1, {1 - chosen.gap:.6g}, ..., {chosen.lambda_min:.6g}"
    if n <= 24:
        ends = ", ".join(f"{round(value, 6) + 0:.6g}" for value in np.linalg.eigvalsh(chosen.matrix().toarray())[::-1])
    print(f"eigenvalues of W ({weights or 'metropolis'}): {ends}\n")

    shape = nx.empty_graph(n)
    shape.add_edges_from(chosen.edges.tolist())
    rules = [rule for rule in WEIGHTS.parts if rule != "max-degree" and (rule != "fdla" or n <= _QUICK_FDLA)]
    found = {rule: chosen if rule == (weights or "metropolis") else mixing(shape, rule) for rule in rules}
    found.setdefault(weights or "metropolis", chosen)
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
    if out:
        from mpidec.analysis.figures import draw_network, save

        save(draw_network(chosen), out)
        print(f"\nwrote {out}")


def _stepsizes(mixing: "Mixing") -> list[list[str]]:
    from mpidec.algorithms import ALGORITHMS

    rows = []
    for name, method in ALGORITHMS.parts.items():
        if bound := getattr(method, "stepsize_bound", None):
            valid = mixing.lambda_min > method.lowest_eigenvalue + 1e-9  # type: ignore[attr-defined]
            rows.append([name, f"{bound(mixing.lambda_min):.6g} / L" if valid else "none: lambda_min is too low"])
    return rows
