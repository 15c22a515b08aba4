"""``mpidec submit``."""

import dataclasses
import os
from pathlib import Path
from typing import Annotated

import typer

from mpidec.cli.flags import Flag, job_flags
from mpidec.jobs.options import Job, read_job, read_toml
from mpidec.support.errors import InputError, require_integer


@job_flags(without=("hostfile",))
def submit(
    config: Annotated[
        Path | None, typer.Argument(metavar="[FILE.toml]", help="A job, or a study for an array.")
    ] = None,
    time: Annotated[str, typer.Option(help="SLURM's time limit for each start, such as 30m.")] = "1h",
    nodes: Annotated[int | None, typer.Option("--nodes", "-N", help="Nodes to spread the ranks over.")] = None,
    partition: Annotated[str | None, typer.Option(help="SLURM's partition.")] = None,
    account: Annotated[str | None, typer.Option(help="SLURM's account.")] = None,
    sbatch: Annotated[list[str] | None, typer.Option(help="Another option for sbatch, as --sbatch=--qos=long.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the script, and submit nothing.")] = False,
    **flags: Flag,
) -> None:
    """Submit a run or a study to SLURM. It checkpoints and requeues itself until it is done."""
    from mpidec.analysis.study import Study, is_study
    from mpidec.cluster import slurm

    if array := bool(config and is_study(read_toml(config))):
        study = Study.read(Path(str(config)), flags)
        jobs, name = (
            [run.job_to_start() for run in study.runs if not run.refusal and not run.is_done()],
            study.folder.name,
        )
        if not jobs:
            print(f"Every run is done: `mpidec compare {config}` writes the report.")
            return
        if not dry_run:
            study.prepare_folder()
    else:
        jobs = [_checked(read_job(config, flags))]
        name = Path(str(jobs[0].out)).stem
    script = slurm.batch_script(jobs, slurm.Request(name, time, nodes, partition, account, sbatch or ()), array)
    print(script.rstrip() if dry_run else slurm.submit(script))


def _checked(job: Job) -> Job:
    """Refuse now what would otherwise fail after the wait in the queue."""
    from mpidec.data.sources import is_builtin, is_pattern
    from mpidec.jobs.parts import Parts
    from mpidec.jobs.run import settings_of, unused_name
    from mpidec.record.file import require_writable

    if job.n is None or job.hostfile:
        raise InputError("give the number of ranks with -n, and no hostfile: SLURM chooses the hosts")
    require_integer("-n", job.n)
    Parts.of(job)
    for source in filter(None, (job.data, job.test_data)):
        if not (is_builtin(source) or is_pattern(source) or os.path.exists(os.path.expanduser(source))):
            raise InputError(f"data file {source!r} does not exist")
    settings = settings_of(dataclasses.replace(job, out=job.out or unused_name(job)))
    if not (settings.out and settings.checkpoints):
        raise InputError("a submitted job needs its checkpoints to go on after a requeue")
    require_writable(settings.out, job.force or job.resume)
    return dataclasses.replace(job, out=str(settings.out))
