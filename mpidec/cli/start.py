"""Starting a job's ranks, or being one of them."""

import dataclasses
import gc
import signal
import time

from mpidec.jobs.options import Job
from mpidec.support.errors import InputError
from mpidec.support.signals import Signals
from mpidec.transport import library

DIVERGED = 3


def starts_ranks(ranks: int | None, hostfile: str | None) -> bool:
    """Whether this process is to start the ranks, and is not one itself."""
    if library.is_rank() and (hostfile or ranks not in (None, library.launched_size())):
        raise InputError("the ranks are already started, by mpirun or srun: leave out -n and --hostfile")
    return not library.is_rank() and bool(hostfile or ranks not in (None, 1))


def start(job: Job) -> int:
    """Returns the exit status."""
    started = time.monotonic()
    if starts_ranks(job.n, job.hostfile):
        from mpidec.cluster.launcher import launch_job

        return launch_job(job)
    Signals.own_process()
    gc.disable()  # collecting garbage while the numerical libraries load only wastes time
    from mpidec.transport.session import connect

    with connect(None, job.timeout, job.bandwidth) as transport:
        from mpidec.cli.progress import display
        from mpidec.jobs.run import run_job, unused_name
        from mpidec.record.summary import report

        gc.freeze()
        gc.enable()
        if job.out is None:
            with transport.agreed():
                if job.resume:
                    raise InputError("--resume needs --out, the file to continue")
                name = unused_name(job)
            job = dataclasses.replace(job, out=transport.announce(name))
        with display(shown=transport.rank == 0 and not job.quiet) as progress:
            result = run_job(transport, job, progress, started)
        if transport.rank == 0 and (not job.quiet or result.status == "diverged"):
            print(report(result), flush=True)
    if result.status == "diverged":
        return DIVERGED
    if result.write_error:
        return 1
    return next((128 + s for s in (signal.SIGINT, signal.SIGTERM) if result.reason.endswith(s.name)), 0)
