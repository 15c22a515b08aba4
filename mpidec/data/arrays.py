"""Binary files that hold the arrays ``X`` and ``y``: NumPy's .npz and HDF5. Nothing is ever unpickled."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from mpidec.data.table import BATCH_BYTES, Rows, Shard, Table, parse_labels
from mpidec.support import limits
from mpidec.support.errors import InputError

if TYPE_CHECKING:
    import h5py
    from scipy.sparse import sparray, spmatrix

#: What ``scipy.sparse.save_npz`` writes, and the arrays of a CSR matrix.
_SPARSE_KEYS = {"data", "format", "shape"}, {"data", "indices", "indptr", "shape"}
_UNREADABLE = OSError, ValueError, KeyError, TypeError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error


class ArrayTable(Table):
    """Rows that are in memory. Without labels, each is 0."""

    def __init__(self, name: str, X: Rows, y: ArrayLike | None) -> None:
        self.name, self._X = name, X
        self._adopt(X.shape, X.dtype, None if y is None else np.asarray(y))

    def _adopt(self, shape: tuple[int, ...], dtype: np.dtype, y: np.ndarray | None) -> None:
        if len(shape) != 2 or dtype.kind not in "fiub":
            raise InputError(f"{self.name}: X must be a matrix of real numbers, not {dtype} of shape {shape}")
        self.rows, self._width = shape
        limits.require_dimension(self._width, self.name)
        if y is None:
            limits.require_memory(8 * self.rows, f"the rows of {self.name}")
            y = np.zeros(self.rows)
        if y.size != self.rows or y.squeeze().ndim > 1 or y.dtype.kind not in "fiubUSO":
            raise InputError(
                f"{self.name}: X has {self.rows} rows, so y must be as many labels, not {y.dtype} {y.shape}"
            )
        self._y = y.ravel()

    def _labels(self, rows: np.ndarray) -> np.ndarray:
        y = self._y[rows]
        if y.dtype.kind in "fiub" and np.isfinite(y).all():
            return y.astype(float)
        cells = [
            cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell) for cell in y.tolist()
        ]
        return parse_labels(cells, self.name, "row", (rows + 1).tolist())

    def _stretches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """The rows in groups, each within one stretch of about a batch."""
        height = max(BATCH_BYTES // (8 * max(self._width, 1)), 1)
        return iter(np.split(rows, np.flatnonzero(np.diff(rows // height)) + 1))

    def batches(self, rows: np.ndarray) -> Iterator[Shard]:
        yield Shard(self._X[rows], self._labels(rows))

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except _UNREADABLE as error:
            raise InputError(f"cannot read data file {self.name}: {error}") from None

    def _find(self, wanted: str, names: Iterable[str]) -> str:
        names = list(names)
        found = [wanted] if wanted in names else [name for name in names if name.lower() == wanted.lower()]
        if not found:
            raise InputError(f"{self.name} must hold the arrays X and y, but it has {', '.join(names[:20]) or 'none'}")
        return found[0]


class NpzTable(ArrayTable):
    """X is dense, or the members of a SciPy sparse matrix stand in its place."""

    def __init__(self, path: Path, labelled: bool) -> None:
        self.name, self._path, self._X = repr(str(path)), path, None
        with self._reading(), np.load(path, allow_pickle=False) as archive:
            y = None
            if labelled:
                label_key = self._find("y", archive.files)
                self._header(archive.zip, label_key)
                y = archive[label_key]
            if any(set(archive.files) >= keys for keys in _SPARSE_KEYS):
                matrix = _sparse_matrix(path, archive)
                self._adopt(matrix.shape, matrix.dtype, y)
                self._X = rows = matrix.tocsr()
                if matrix.dtype.kind != "f":  # in its own type, where True and True make True
                    rows.sum_duplicates()
            else:
                self._key = self._find("X", archive.files)
                _, shape, _, dtype = self._header(archive.zip, self._key)
                self._adopt(shape, dtype, y)

    def _header(self, archive: zipfile.ZipFile, key: str) -> tuple[IO[bytes], tuple[int, ...], bool, np.dtype]:
        stream = archive.open(f"{key}.npy")
        old = np.lib.format.read_magic(stream) == (1, 0)
        shape, by_column, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
            stream
        )
        if dtype.hasobject:
            raise InputError(
                f"{self.name}: {key} holds Python objects, which are never unpickled. Save numbers or text"
            )
        if np.prod(shape, dtype=float) * dtype.itemsize > archive.getinfo(f"{key}.npy").file_size:
            raise InputError(f"{self.name}: {key} is cut short")
        return stream, shape, by_column, dtype

    def batches(self, rows: np.ndarray) -> Iterator[Shard]:
        if self._X is not None:
            yield from super().batches(rows)
            return
        with self._reading(), zipfile.ZipFile(self._path) as archive:
            stream, _, by_column, dtype = self._header(archive, self._key)
            origin = stream.tell()
            if by_column:
                X = np.empty((len(rows), self._width), dtype)
                for column in X.T:
                    column[:] = np.frombuffer(stream.read(self.rows * dtype.itemsize), dtype)[rows]
                yield Shard(X, self._labels(rows))
                return
            for group in self._stretches(rows):
                height, row_bytes = group[-1] + 1 - group[0], self._width * dtype.itemsize
                while (behind := origin + group[0] * row_bytes - stream.tell()) > 0:  # seeking skips the checksum
                    stream.read(min(behind, BATCH_BYTES))
                block = np.frombuffer(stream.read(height * row_bytes), dtype).reshape(height, self._width)
                yield Shard(block[group - group[0]], self._labels(group))


def _sparse_matrix(path: Path, archive: np.lib.npyio.NpzFile) -> "sparray | spmatrix":
    from scipy import sparse

    if "format" in archive.files:
        matrix = sparse.load_npz(path)
    else:
        members = archive["data"], archive["indices"], archive["indptr"]
        matrix = sparse.csr_array(members, shape=tuple(archive["shape"]))
    if matrix.format in ("csr", "csc", "bsr"):  # the others check their indices when they are made
        matrix.check_format(full_check=True)
    return matrix


class Hdf5Table(ArrayTable):
    def __init__(self, path: Path, labelled: bool) -> None:
        import h5py

        self.name, self._path = repr(str(path)), path
        with self._opened() as file:
            self._key = self._find("X", file)
            X, y = file[self._key], file[self._find("y", file)] if labelled else None
            if not (isinstance(X, h5py.Dataset) and isinstance(y, h5py.Dataset | None)):
                raise InputError(f"{self.name}: X and y must be datasets, not groups")
            if y is not None:
                limits.require_memory(8 * (y.size or 0), f"the labels of {self.name}")
            self._adopt(X.shape or (), X.dtype, None if y is None else np.asarray(y[()]))

    @contextlib.contextmanager
    def _opened(self) -> Iterator["h5py.File"]:
        import h5py

        with self._reading(), h5py.File(self._path, "r", locking=False) as file:
            yield file

    def batches(self, rows: np.ndarray) -> Iterator[Shard]:
        with self._opened() as file:
            for group in self._stretches(rows):
                yield Shard(file[self._key][group[0] : group[-1] + 1][group - group[0]], self._labels(group))
