"""The ``mpidec`` command, with a file for each verb. Verbs import the numerical libraries only when run."""

import sys
import warnings
from typing import Annotated, Any

import typer

from mpidec import __version__
from mpidec.cli import compare, doctor, graph, listing, plot, run, show, submit
from mpidec.errors import InputError, WriteError
from mpidec.transport import library
from mpidec.transport.session import exit_together

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for verb in (run.run, run.resume, show.show, plot.plot, compare.compare, graph.graph):
    app.command()(verb)
app.command("list")(listing.list_parts)
app.command()(doctor.doctor)
app.command()(submit.submit)


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Distributed optimization over MPI, with the true bytes on the wire logged to HDF5."""
    if context.invoked_subcommand is None:
        print(f"mpidec {__version__}" if version else context.get_help())


def main() -> None:
    """Exit with 0, with 2 for bad input, or with another status for divergence or failure."""
    warnings.formatwarning = lambda message, *details, **more: f"mpidec: warning: {message}\n"
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    collective = library.is_rank() and sys.argv[1:2] in (["run"], ["resume"], ["doctor"])
    try:
        code: Any = app(prog_name="mpidec", standalone_mode=False)
    except (typer.Abort, KeyboardInterrupt):
        code = 130
    except Exception as error:
        usage = hasattr(error, "format_message")
        if not (usage or isinstance(error, InputError | WriteError)):
            raise
        if not (collective and library.launched_rank()):
            print(f"mpidec: error: {error.format_message() if usage else error}", file=sys.stderr)  # type: ignore[attr-defined]
        code = 1 if isinstance(error, WriteError) else 2
    if collective and code:
        exit_together(code)
    sys.exit(code or 0)
