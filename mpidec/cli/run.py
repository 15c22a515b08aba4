"""``mpidec run`` and ``mpidec resume``."""

import dataclasses
import signal
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from mpidec.cli.flags import job_flags
from mpidec.errors import InputError
from mpidec.jobs.options import Job, read_job
from mpidec.signals import Signals
from mpidec.transport import connect, library

DIVERGED = 3

#: Options that belong to one start of a run, which a resumed run does not inherit.
_PER_START = ("n", "hostfile", "force", "time_limit", "quiet")


@job_flags()
def run(
    config: Annotated[
        Path | None, typer.Argument(metavar="[JOB.toml]", help="A file of options; flags win.")
    ] = None,
    **flags: Any,
) -> int:
    """Solve a problem, and write its record."""
    return _start(read_job(config, flags))


@job_flags(*"n hostfile rounds tol target data test_data checkpoint_every time_limit timeout quiet".split())  # noqa: SIM905
def resume(file: Annotated[Path, typer.Argument(help="A result file.")], **flags: Any) -> int:
    """Continue a run from its last checkpoint, on any number of ranks."""
    Signals.own_process()
    from mpidec.record.result import opened, read_attributes

    with opened(file) as handle:
        config = read_attributes(handle)["config"]
    if "job" not in config:
        raise InputError(f"{str(file)!r} was written from Python: run that script again, with resume=True")
    options = {name: value for name, value in config["job"].items() if name not in _PER_START}
    options |= {"agents": config["agents"], "rounds": config["rounds"], "out": file, "resume": True}
    if flags["tol"] is not None and options.pop("target", None):
        options["reference"] = True
    return _start(Job.of(options | {name: value for name, value in flags.items() if value is not None}))


def starts_ranks(ranks: int | None, hostfile: str | None) -> bool:
    """Whether this process is to start the ranks, and is not one itself."""
    if library.is_rank() and (hostfile or ranks not in (None, library.launched_size())):
        raise InputError("the ranks are already started, by mpirun or srun: leave out -n and --hostfile")
    return not library.is_rank() and bool(hostfile or ranks not in (None, 1))


def _start(job: Job) -> int:
    started = time.monotonic()
    if starts_ranks(job.n, job.hostfile):
        from mpidec.cluster.launcher import launch

        return launch(["run", *job.arguments()], job.n, job.hostfile)
    Signals.own_process()
    with connect(None, job.timeout, job.bandwidth) as transport:
        from mpidec.cli.progress import display
        from mpidec.jobs.run import run_job, unused_name
        from mpidec.record.summary import report

        if job.out is None:
            with transport.agreed():
                if job.resume:
                    raise InputError("--resume needs --out, the file to continue")
            job = dataclasses.replace(job, out=transport.announce(unused_name(job)))
        with display(shown=transport.rank == 0 and not job.quiet) as progress:
            result = run_job(transport, job, progress, started)
        if transport.rank == 0 and (not job.quiet or result.status == "diverged"):
            print(report(result), flush=True)
    if result.status == "diverged":
        return DIVERGED
    return next((128 + s for s in (signal.SIGINT, signal.SIGTERM) if result.reason.endswith(s.name)), 0)
