"""``mpidec plot``."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from mpidec.cli.show import load_all
from mpidec.support.errors import InputError
from mpidec.support.spec import choose


def plot(
    files: Annotated[list[Path], typer.Argument(help="Result files. Runs that differ only in seed form a band.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="A PNG, PDF or SVG file.")] = Path("plot.png"),
    y: Annotated[
        str | None, typer.Option("--y", help="error (the default, where it can be found), objective, ...")
    ] = None,
    x: Annotated[
        str, typer.Option("--x", help="Any of rounds, bytes and seconds: a panel each.")
    ] = "rounds,bytes,seconds",
    links: Annotated[bool, typer.Option("--links", help="Draw the traffic on each link instead.")] = False,
) -> None:
    """Draw convergence against rounds, bytes and seconds, or the traffic on each link."""
    from mpidec.analysis import figures

    figures.require_format(out)
    axes = [choose("x axis", name.strip(), figures.AXES) for name in x.split(",")]
    results = load_all(files)
    if links:
        figures.save(figures.draw_links(results), out)
    else:
        if (y or "error").lower() == "error":
            from mpidec.analysis.errors import add_errors

            try:
                add_errors(results)
                y = "error"
            except InputError as error:
                if y:
                    raise
                print(f"mpidec: drawing the objective, because {error}", file=sys.stderr)
        common = [name for name in results[0].history if all(name in result.history for result in results)]
        figures.save(figures.draw_convergence(results, choose("y axis", y or "objective", common), axes), out)
    print(f"wrote {out}")
