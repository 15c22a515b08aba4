"""``mpidec show``."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mpidec.support.errors import InputError

if TYPE_CHECKING:
    from mpidec.record.result import Result


def load_all(files: Sequence[Path]) -> list["Result"]:
    """The results that can be read. Each other file gets a message, and none at all is an error."""
    from mpidec.record.result import load

    results = []
    for file in files:
        try:
            results.append(load(file))
        except InputError as error:
            if len(files) == 1:
                raise
            print(f"mpidec: skipped: {error}", file=sys.stderr)
    if not results:
        raise InputError("none of the files could be read")
    return results


def show(
    files: Annotated[list[Path], typer.Argument(help="Result files, of finished, running or killed runs.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON: an object, or a list for several.")] = False,
    status: Annotated[bool, typer.Option("--status", help="Print the status alone.")] = False,
    slurm_job: Annotated[bool, typer.Option("--slurm-job", help="Print the SLURM job that last wrote it.")] = False,
    coefficients: Annotated[int, typer.Option(min=0, metavar="N", help="Name at most the N largest.")] = 30,
) -> None:
    """Summarise result files."""
    from mpidec.record.coefficients import largest_coefficients
    from mpidec.record.result import opened
    from mpidec.record.summary import report, summarize

    results = load_all(files)
    if status:
        print("\n".join(result.status for result in results))
    elif slurm_job:
        for result in results:
            with opened(str(result.path)) as file:
                print(file.attrs.get("slurm_job", ""))
    elif as_json:
        summaries = [{"file": str(result.path), **summarize(result)} for result in results]
        for result, summary in zip(results, summaries, strict=True):
            summary["coefficients"] = [found._asdict() for found in largest_coefficients(result, coefficients)]
        print(json.dumps(summaries if len(files) > 1 else summaries[0], indent=2))
    else:
        print("\n\n".join(report(result, coefficients) for result in results))
