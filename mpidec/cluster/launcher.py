"""Starting ranks with the launcher that belongs to the MPI library. This process never initialises MPI."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, TypedDict, Unpack

from mpidec.cluster.hostfile import assign, read_hostfile
from mpidec.cluster.supervisor import supervise
from mpidec.jobs.options import AS_RANK, Job
from mpidec.support import limits, supervision
from mpidec.support.errors import InputError, require_integer
from mpidec.support.threads import THREAD_VARIABLES, thread_settings, usable_cores
from mpidec.transport import library

#: How a rank starts the command. -P keeps files in the current folder from shadowing libraries.
MPIDEC = [sys.executable, "-P", "-m", "mpidec"]

_FORWARDED = ("PYTHONPATH", "LD_LIBRARY_PATH", "MPI4PY_", "NUMBA_", "MPIDEC_", *THREAD_VARIABLES)


def is_open_mpi() -> bool:
    """Whether the library is Open MPI. The others in use descend from MPICH."""
    return library.import_mpi(initialise=False).get_vendor()[0] == "Open MPI"


@dataclass(frozen=True)
class Launcher:
    path: str
    open_mpi: bool

    @classmethod
    def find(cls) -> "Launcher":
        """$MPIDEC_MPIEXEC, or the first launcher of the library's family: beside the library, then on PATH."""
        open_mpi, loaded = is_open_mpi(), library.loaded_path()
        folders = [str(loaded.parent.parent / "bin")] if loaded else [os.path.join(sys.prefix, "bin")]
        names = ["mpiexec", "mpiexec.openmpi" if open_mpi else "mpiexec.mpich", "mpirun"]
        found = [shutil.which(name, path=folder) for folder in (*folders, *os.get_exec_path()) for name in names]
        if chosen := os.environ.get("MPIDEC_MPIEXEC"):
            found = [shutil.which(chosen)]
        for path in dict.fromkeys(filter(None, found)):
            if not chosen and os.path.dirname(path) == folders[0] == os.path.join(sys.prefix, "bin") != "/usr/bin":
                return cls(path, open_mpi)  # it came with the library's wheel
            probe = subprocess.run([path, "--version"], capture_output=True, text=True, stdin=subprocess.DEVNULL)
            if probe.returncode == 0 and any(word in probe.stdout for word in ("Open MPI", "OpenRTE")) == open_mpi:
                return cls(path, open_mpi)
        tried = ", ".join(dict.fromkeys(filter(None, found))) or "none found"
        raise InputError(
            f"no launcher matches the MPI library, {library.version(library.import_mpi(False))} (tried: {tried}): "
            "name the right mpiexec in MPIDEC_MPIEXEC"
        )

    @contextlib.contextmanager
    def command(self, ranks: int | None, hostfile: str | None) -> Iterator[tuple[list[str], dict[str, str]]]:
        """The launcher's arguments up to the program, and its environment."""
        slots = read_hostfile(hostfile) if hostfile else {}
        ranks = sum(slots.values()) if ranks is None else ranks
        require_integer("-n", ranks, 1, limits.AGENTS + 1)
        words, environment, cores = [self.path, "-n", str(ranks)], dict(os.environ), len(usable_cores())
        if not slots:
            limits.require_memory(ranks * 100e6, f"starting {ranks:,} ranks")
            environment |= thread_settings(max(1, cores // ranks))
        if sys.stderr.isatty():
            environment["MPIDEC_TERMINAL"] = str(os.get_terminal_size(sys.stderr.fileno()).columns or 80)
        extra = shlex.split(os.environ.get("MPIDEC_MPIEXEC_ARGS", ""))
        # Pinning a job that leaves cores free would stack it on its neighbours' cores, and starve its BLAS.
        pinned = not slots and ranks == cores == os.cpu_count()
        if "--bind-to" not in extra:
            words += ["--use-hwthread-cpus"] * (pinned and self.open_mpi) + [
                "--bind-to",
                "hwthread" if pinned else "none",
            ]
        if self.open_mpi:
            words += ["--oversubscribe"]
            if os.geteuid() == 0:  # as in most containers
                environment |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
            words += [word for name in environment if slots and name.startswith(_FORWARDED) for word in ("-x", name)]
        with tempfile.NamedTemporaryFile("w", prefix="mpidec-hosts-") as file:
            if slots:
                separator = " slots=" if self.open_mpi else ":"
                file.writelines(f"{host}{separator}{count}\n" for host, count in assign(slots, ranks).items())
                file.flush()
                words += ["--hostfile" if self.open_mpi else "-f", file.name]
            yield words + extra, environment


class Streams(TypedDict, total=False):
    """Where the ranks' output goes, as for ``subprocess``."""

    stdout: IO[str] | None
    stderr: IO[str] | int | None


def launch(arguments: Sequence[str], ranks: int | None, hostfile: str | None, **streams: Unpack[Streams]) -> int:
    """Run ``mpidec ARGUMENTS`` on ranks, and return its exit status."""
    if ranks == 1 and not hostfile:
        return supervise([*MPIDEC, *arguments], dict(os.environ), **streams)
    launcher = Launcher.find()
    exported = ["-x", supervision.VARIABLE] if launcher.open_mpi else []
    with launcher.command(ranks, hostfile) as (words, environment):
        return supervise([*words, *exported, *MPIDEC, *arguments], environment, **streams)


def launch_job(job: Job, **streams: Unpack[Streams]) -> int:
    """Run a job on the ranks that it asks for. They get its options as JSON, and parse no flags."""
    options = {name: value for name, value in job.given().items() if name not in ("n", "hostfile")}
    return launch([AS_RANK, json.dumps(options)], job.n, job.hostfile, **streams)
