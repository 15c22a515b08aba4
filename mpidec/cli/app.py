"""The verbs, as one Typer application."""

from typing import Annotated

import typer

from mpidec.cli import compare, doctor, graph, listing, plot, predict, run, show, submit
from mpidec.support.version import __version__

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for verb in (run.run, run.resume, show.show, predict.predict, plot.plot, compare.compare, graph.graph):
    app.command()(verb)
app.command("list")(listing.list_parts)
app.command()(doctor.doctor)
app.command()(submit.submit)


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Distributed optimization over MPI, with the true bytes on the wire logged to HDF5."""
    if context.invoked_subcommand is None:
        print(f"mpidec {__version__}" if version else context.get_help())
