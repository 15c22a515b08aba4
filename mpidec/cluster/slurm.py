"""Batch scripts that checkpoint before the time limit, requeue themselves and go on."""

import math
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from mpidec.cluster.launcher import MPIDEC, is_open_mpi
from mpidec.jobs.options import Job
from mpidec.support import units
from mpidec.support.errors import InputError, require_integer

_BODY = """
# After a requeue, go on from the last checkpoint. With --force, the file may still be the one to be replaced.
if [ "${{SLURM_RESTART_COUNT:-0}}" -gt 0 ]; then
    writer=$("${{mpidec[@]}}" show --slurm-job -- "$out" 2>/dev/null)
    if [ "$force" = no ] || [ "$writer" = "${{SLURM_JOB_ID:-?}}" ]; then job+=(--resume); fi
fi
srun --mpi={mpi} --kill-on-bad-exit --ntasks="$ranks" "${{nodes[@]}}" "${{mpidec[@]}}" run "${{job[@]}}" || exit

# A run that was warned of the time limit, or met its own --time-limit, has checkpointed and exited with 0.
if [ "$("${{mpidec[@]}}" show --status -- "$out")" = interrupted ]; then
    scontrol requeue "${{SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}}${{SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}}"
fi
"""


@dataclass(frozen=True)
class Request:
    """What to ask SLURM for. ``extra`` holds further sbatch options, such as ``--qos=long``."""

    name: str
    time: str = "1h"
    nodes: int | None = None
    partition: str | None = None
    account: str | None = None
    extra: Sequence[str] = ()


def _directive(option: str) -> str:
    """sbatch reads these lines itself and has quoting rules of its own, so odd characters are refused."""
    if not re.fullmatch(r"--?\w[\w-]*(=[\w.,:/@%+=&|*\[\]-]+)?", option, re.ASCII):
        raise InputError(f"{option!r} is not a plain sbatch option, such as --qos=long")
    return f"#SBATCH {option}"


def batch_script(jobs: Sequence[Job], request: Request, array: bool = False) -> str:
    """The script for one job, or for an array with a task for each."""
    require_integer("--nodes", request.nodes)
    if re.fullmatch(r"\d+", request.time):  # as for sbatch
        minutes = int(request.time)
    else:
        minutes = math.ceil(units.duration(request.time, "--time") / 60)
    if minutes < 2:
        raise InputError("--time must be at least 2m, since SLURM's warning can come a minute early")
    name = re.sub(r"[^\w.-]+", "_", request.name, flags=re.ASCII)[:60]
    ranks = max(job.n or 1 for job in jobs)
    options = {
        "job-name": name,
        "ntasks": ranks,
        "nodes": request.nodes,
        "time": minutes,
        "partition": request.partition,
        "account": request.account,
        "array": f"0-{len(jobs) - 1}" if array else None,
        "output": f"{name}-{'%A_%a' if array else '%j'}.log",
        "open-mode": "append",
        "signal": f"USR1@{min(300, minutes * 10)}",
    }
    if (request.nodes or 1) > ranks:
        raise InputError(f"{ranks} ranks cannot fill {request.nodes} nodes")
    directives = [*(f"--{key}={value}" for key, value in options.items() if value), "--requeue", *request.extra]
    lines = ["#!/bin/bash", *map(_directive, directives), ""]
    lines += [f"cd {shlex.quote(os.getcwd())} || exit", f"mpidec=({shlex.join(MPIDEC)})"]
    settings = [
        f"ranks={job.n or 1} force={'yes' if job.force else 'no'} out={shlex.quote(str(job.out))} "
        f"job=({shlex.join(job.arguments())})"
        for job in jobs
    ]
    if array:
        lines += ['case "$SLURM_ARRAY_TASK_ID" in', *(f"    {i}) {text} ;;" for i, text in enumerate(settings)), "esac"]
    else:
        lines += settings
    lines.append('nodes=(--nodes="$((ranks < SLURM_JOB_NUM_NODES ? ranks : SLURM_JOB_NUM_NODES))")')
    return "\n".join(lines) + "\n" + _BODY.format(mpi=srun_mpi())


def srun_mpi() -> str:
    """The ``srun --mpi`` that the library understands. With another, each task is a rank 0 of its own."""
    return "pmix" if is_open_mpi() else "pmi2"


def submit(script: str) -> str:
    """Hand the script to sbatch, and return its answer."""
    if not shutil.which("sbatch"):
        raise InputError("sbatch is not on PATH: submit from a login node, or print the script with --dry-run")
    done = subprocess.run(["sbatch"], input=script, capture_output=True, text=True)
    if done.returncode:
        raise InputError(f"SLURM refused the job: {done.stderr.strip()}")
    return done.stdout.strip()
