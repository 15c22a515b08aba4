"""``mpidec run`` and ``mpidec resume``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mpidec.cli.flags import job_flags
from mpidec.cli.start import start
from mpidec.errors import InputError
from mpidec.jobs.options import Job, read_job
from mpidec.signals import Signals

#: Options that belong to one start of a run, which a resumed run does not inherit.
_PER_START = ("n", "hostfile", "force", "time_limit", "quiet")


@job_flags()
def run(
    config: Annotated[Path | None, typer.Argument(metavar="[JOB.toml]", help="A file of options; flags win.")] = None,
    **flags: Any,
) -> int:
    """Solve a problem, and write its record."""
    return start(read_job(config, flags))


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
    return start(Job.of(options | {name: value for name, value in flags.items() if value is not None}))
