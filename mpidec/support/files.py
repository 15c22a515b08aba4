"""Reading users' text files, and writing files so that a crash never leaves half of one."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path

from mpidec.support.errors import InputError


def require_file(path: str | Path, what: str) -> Path:
    """The path, once it is known to be a file that this process can read."""
    path = Path(path).expanduser()
    if not os.path.isfile(path):
        problem = "is a folder" if os.path.isdir(path) else "does not exist"
        raise InputError(f"{what} {str(path)!r} {problem}")
    if not os.access(path, os.R_OK):
        raise InputError(f"{what} {str(path)!r} cannot be read: permission denied")
    return path


def read_lines(path: str | Path, what: str) -> Iterator[str]:
    """The lines of a text file, which may be compressed: UTF-8, or what its byte-order mark says."""
    import webencodings
    from xopen import xopen

    file = require_file(path, what)
    try:
        with xopen(file, "rb", threads=0) as raw:
            encoding = webencodings.decode(raw.read(4), "utf-8")[1].codec_info.name
        with xopen(file, "rt", threads=0, encoding=encoding, errors="backslashreplace") as text:
            first = text.readline().removeprefix("\ufeff")
            if "\0" in first:
                raise ValueError("it is not a text file")
            yield first
            yield from text
    except Exception as error:  # each decompressor has errors of its own
        raise InputError(f"cannot read {what} {str(path)!r}: {error}") from None


def as_text(cell: object) -> object:
    """A cell for a CSV file. A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


@contextlib.contextmanager
def replacing(path: Path, exclusive: bool = False) -> Iterator[Path]:
    """Give an empty temporary file to write; on success it is synced and takes the place of ``path``.

    It gets the permissions of the file that it replaces. With ``exclusive``, there must be none.
    """
    temporary = path.with_name(f".{path.name[:200]}.{secrets.token_hex(4)}.tmp")
    former = path.stat() if path.exists() else None
    try:
        temporary.touch(0o600 if former else 0o666, exist_ok=False)
        yield temporary
        _sync(temporary)
        if former:
            with contextlib.suppress(OSError):  # not all file systems have owners and modes
                os.chown(temporary, former.st_uid if os.geteuid() == 0 else -1, former.st_gid)
            with contextlib.suppress(OSError):
                os.chmod(temporary, stat.S_IMODE(former.st_mode))
        if exclusive:
            _create_as(temporary, path)
        else:
            os.replace(temporary, path)
        with contextlib.suppress(OSError):  # some network file systems cannot sync a folder
            _sync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def _create_as(source: Path, path: Path) -> None:
    """A link appears whole or not at all. Where there are none, ``path`` is empty for a moment."""
    try:
        os.link(source, path)
    except OSError:
        path.touch(exist_ok=False)
        os.replace(source, path)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
