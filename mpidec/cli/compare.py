"""``mpidec compare``."""

import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mpidec.cli.flags import Flag, job_flags
from mpidec.cli.tables import print_table
from mpidec.support.errors import InputError
from mpidec.transport import library

if TYPE_CHECKING:
    from mpidec.analysis.study import Run


@job_flags("n", "hostfile", "out", "data", "rounds", "target", "force")
def compare(file: Annotated[Path, typer.Argument(metavar="STUDY.toml")], **flags: Flag) -> int:
    """Run a grid of methods, and tabulate rounds, bytes and seconds to a target accuracy.

    In the study, each option of `mpidec run` that is a list is an axis. --out is the folder for the results.
    """
    from mpidec.analysis import report
    from mpidec.analysis.study import Study

    if library.is_rank():
        raise InputError("compare starts its own ranks: run it without mpirun, or use `mpidec submit`")
    study = Study.read(file, flags)
    study.prepare_folder()
    for number, run in enumerate(study.runs, 1):
        print(f"[{number}/{len(study.runs)}] {run.label}: ", end="", file=sys.stderr, flush=True)
        code = 0 if run.refusal or run.is_done() else _execute(run)
        print(run.refusal or (run.status() or "failed") + " (done before)" * (not run.started), file=sys.stderr)
        if code in (130, 143):
            print("Stopped. The same command goes on from here.", file=sys.stderr)
            return code
    if all(run.refusal for run in study.runs):
        raise InputError(f"no run of the study could start: {study.runs[0].refusal}")
    rows = report.tabulate(study)
    print_table(*report.readable(rows))
    print("\nwrote " + " and ".join(map(str, report.write(study, rows))))
    return int(any(not run.refusal and run.status() in (None, "failed") for run in study.runs))


def _execute(run: "Run") -> int:
    from mpidec.cluster.launcher import launch_job

    job, log = run.job_to_start(), Path(str(run.job.out)).with_suffix(".log")
    with log.open("w") as stream:
        code = launch_job(job, stdout=stream, stderr=subprocess.STDOUT)
    if code == 2:
        messages = [line for line in log.read_text(errors="replace").splitlines() if line.startswith("mpidec: error: ")]
        run.refusal = "refused: " + (messages[0].removeprefix("mpidec: error: ") if messages else f"see {log}")
    return code
