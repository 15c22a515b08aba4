"""Publishing the result file. HDF5 never writes in place: each version is built beside it and renamed."""

import contextlib
import glob
import io
import os
import secrets
import shutil
import socket
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py

from mpidec.errors import InputError, WriteError
from mpidec.files import replacing
from mpidec.record.result import opened


class _Shielded(io.FileIO):
    """Keeps a failed write from HDF5, which can crash on a full disk, and remembers it."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return size or 0


def require_writable(path: Path, overwrite: bool) -> None:
    """Refuse a path that cannot take a result, or that holds one which must be kept."""
    name = repr(str(path))
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"cannot write {name}: it is not a regular file")
    if os.path.exists(path) and not overwrite:
        raise InputError(
            f"{name} exists: choose another name, continue it with `mpidec resume`, "
            "or overwrite it with --force (force=True in Python)"
        )
    if not os.path.isdir(path.parent):
        raise InputError(f"cannot write {name}: the folder {str(path.parent)!r} does not exist")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"cannot write {name}: {error.strerror}") from None


class ResultFile:
    """One run's file, on rank 0. It stays this run's for as long as it carries this run's id."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path, self._overwrite = path, overwrite
        self._id, self._claimed = secrets.token_hex(8), False

    @contextlib.contextmanager
    def new_version(self, copy: bool = False) -> Iterator[h5py.File]:
        """An empty file, or a ``copy`` of the present one, which replaces it when the block ends well."""
        if self._claimed and self._taken():
            self.path = self.path.with_name(f"{self.path.stem}.{self._id[:8]}{self.path.suffix}")
            warnings.warn(f"another job took over the result file; this one moves to {self.path}", stacklevel=2)
            copy = False
        try:
            with replacing(Path(os.path.realpath(self.path))) as temporary:
                if copy:
                    shutil.copyfile(self.path, temporary)
                with _Shielded(temporary, "r+" if copy else "x+") as raw:
                    with h5py.File(raw, "r+" if copy else "w") as file:
                        yield file
                        file.attrs.update(run_id=self._id, writer=f"{socket.gethostname()}:{os.getpid()}")
                    if raw.error:
                        raise raw.error
                if not (self._claimed or self._overwrite):
                    self.path.touch(exist_ok=False)  # of two jobs that start together, one fails here
        except FileExistsError:
            require_writable(self.path, False)
            raise
        except OSError as error:
            problem = f"cannot write {str(self.path)!r}: {error.strerror or error}"
            if self._claimed:
                raise WriteError(f"{problem}. It keeps its last checkpoint, for `mpidec resume`") from None
            raise InputError(problem) from None
        self._claimed = True

    def _taken(self) -> bool:
        with contextlib.suppress(InputError), opened(self.path) as file:
            return file.attrs["run_id"] != self._id
        return False

    def take_over(self) -> None:
        """Make the existing file this run's, and clear away what a killed writer left."""
        target = Path(os.path.realpath(self.path))
        for leftover in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 8}.tmp"):
            leftover.unlink(missing_ok=True)
        with self.new_version(copy=True) as file:
            file.attrs.update(status="running", reason="")

    def mark_failed(self, report: str) -> None:
        """Set the status, and keep all else as last published."""
        if self._claimed and not self._taken():
            with self.new_version(copy=True) as file:
                file.attrs.update(status="failed", reason=report)


def running_writer(attributes: Mapping[str, Any]) -> int | None:
    """The process id of the file's writer, if that is alive on this host and the run has not ended."""
    host, _, pid = attributes["writer"].rpartition(":")
    if attributes["status"] != "running" or host != socket.gethostname() or int(pid) == os.getpid():
        return None
    with contextlib.suppress(OSError):
        if b"h5py" in Path(f"/proc/{int(pid)}/maps").read_bytes():  # not a zombie, or a stranger with its id
            return int(pid)
    return None
