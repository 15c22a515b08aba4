"""Who writes a result file, and whether they are still at it. File locks fail on NFS and Lustre, so none is used."""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

#: In seconds: how often a writer touches its file, and how long another host watches for that.
_BEAT, _WATCH = 1.0, 6.0
#: A file that has not been touched for this long has no writer, even if the hosts' clocks differ.
_ABANDONED = 3600.0


def signature() -> dict[str, str]:
    """The attributes that name this process."""
    return {"writer": f"{socket.gethostname()}:{os.getpid()}", "slurm_job": os.environ.get("SLURM_JOB_ID", "")}


class Heartbeat:
    """Touches a file for as long as its run is alive, however long a round takes."""

    def __init__(self, path: Callable[[], Path]) -> None:
        self._path, self._stopped = path, threading.Event()
        self._thread = threading.Thread(target=self._beat, name="mpidec-heartbeat", daemon=True)

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def stop(self) -> None:
        self._stopped.set()

    def _beat(self) -> None:
        while not self._stopped.wait(_BEAT):
            with contextlib.suppress(OSError):
                os.utime(self._path())


def live_writer(path: Path, attributes: Mapping[str, object]) -> str | None:
    """The process that is still running the file's run, in words."""
    host, _, pid = str(attributes["writer"]).rpartition(":")
    if attributes["status"] != "running":
        return None
    alive = _is_alive_here(int(pid)) if host == socket.gethostname() else _is_being_touched(path)
    return f"process {pid} on {host}" if alive else None


def _is_alive_here(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return pid != os.getpid() and b"h5py" in Path(f"/proc/{pid}/maps").read_bytes()  # not a zombie or a stranger
    return False


def _is_being_touched(path: Path) -> bool:
    def touched() -> float:
        with open(path, "rb") as file:  # opening makes NFS refresh what it knows of a file
            return os.fstat(file.fileno()).st_mtime

    first, deadline = touched(), time.monotonic() + _WATCH
    while time.time() - first < _ABANDONED and time.monotonic() < deadline:
        time.sleep(0.1)
        if touched() != first:
            return True
    return False
