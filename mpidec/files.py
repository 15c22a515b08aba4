"""Reading users' text files, and writing files so that a crash never leaves half of one."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from mpidec.errors import InputError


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


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary path to write; on success it is synced and renamed to ``path``."""
    temporary = path.with_name(f".{path.name[:200]}.{secrets.token_hex(4)}.tmp")
    try:
        yield temporary
        _sync(temporary)
        os.replace(temporary, path)
        with contextlib.suppress(OSError):  # some network file systems cannot sync a folder
            _sync(path.parent)
    finally:
        temporary.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
