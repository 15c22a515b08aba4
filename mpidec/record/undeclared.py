"""Checkpointing what a user's state holds beside its declared variables, such as a counter in ``np.ones(1)``.

Nothing says how such an array relates to the agents, so each rank's copy is saved, once it has changed.
"""

from collections import deque
from typing import TypeGuard

import h5py
import numpy as np

from mpidec.agents import Network
from mpidec.agents.state import State, walk
from mpidec.record.result import checksum
from mpidec.support.errors import InputError

#: By name, each rank's copy of an array, or None where a rank has none.
Copies = dict[str, list[np.ndarray | None]]


class Undeclared:
    def __init__(self, net: Network, state: State) -> None:
        self._net, self._state, self._transport = net, state, net.transport
        self._arrays = {path: value for path, value in walk(state) if self._is_undeclared(value)}
        self._initial = self._summaries()

    def _is_undeclared(self, value: object) -> TypeGuard[np.ndarray]:
        return isinstance(value, np.ndarray) and value.dtype != object and value not in self._net.variables

    def _summaries(self) -> dict[str, object]:
        """For each thing that a step could change, a value that changes with it."""
        summaries: dict[str, object] = {}
        for path, value in walk(self._state):
            if self._is_undeclared(value):
                summaries[path] = checksum(value)
            elif isinstance(value, np.random.Generator):
                summaries[path] = repr(value.bit_generator.state)
            elif isinstance(value, int | float | str | np.generic | set | deque):
                summaries[path] = repr(value)
        return summaries

    def gather(self) -> tuple[Copies, list[str]]:
        """On rank 0: the arrays that have changed on any rank, and the names of changes that cannot be saved."""
        now, transport = self._summaries(), self._transport
        changed = [path for path in self._initial | now if self._initial.get(path) != now.get(path)]
        present = dict(walk(self._state))
        arrays = {path: array for path, array in self._arrays.items() if present.get(path) is array}
        shapes = {path: (array.dtype.str, array.shape, array.nbytes) for path, array in arrays.items()}
        ranks = transport.collect([changed, shapes])
        lost = sorted({path for paths, theirs in ranks for path in paths if path not in theirs})
        copies: Copies = {}
        for path in sorted({path for paths, _ in ranks for path in paths} - set(lost)):
            layouts = [theirs.get(path) for _, theirs in ranks]
            sizes = [layout[2] if layout else 0 for layout in layouts]
            mine = np.frombuffer(arrays[path].tobytes() if path in arrays else b"", np.uint8)
            parts = np.split(transport.gather(mine, sizes), np.cumsum(sizes)[:-1])
            if transport.rank == 0:
                copies[path] = [
                    np.frombuffer(part.tobytes(), layout[0]).reshape(layout[1]) if layout else None
                    for part, layout in zip(parts, layouts, strict=True)
                ]
        return copies, lost

    def restore(self, copies: Copies, same_placement: bool) -> None:
        """Fill the arrays from ``copies``, which only rank 0 has."""
        transport = self._transport
        for path in transport.announce(list(copies)):
            array = self._arrays.get(path)
            shapes = transport.collect(None if array is None else array.shape)
            with transport.agreed():
                dealt = self._dealt(path, copies[path], shapes, same_placement) if transport.rank == 0 else []
            for rank, dtype in enumerate(transport.announce([part.dtype.str for part in dealt])):
                values = np.array(dealt[rank], order="C") if dealt else np.empty(shapes[rank] or (), dtype)
                transport.broadcast(values.reshape(-1).view(np.uint8))
                if rank == transport.rank and array is not None:
                    array[...] = values

    def _dealt(
        self, path: str, saved: list[np.ndarray | None], shapes: list[list[int] | None], same_placement: bool
    ) -> list[np.ndarray]:
        """Each rank's values: its own; or those that all ranks had; or the rows of its agents."""
        placement, present = self._net.placement, [copy for copy in saved if copy is not None]
        options = [saved] if same_placement else []
        if all(np.array_equal(copy, present[0]) for copy in present):
            options.append([present[0]] * len(shapes))
        if all(copy.ndim for copy in present) and sum(map(len, present)) == placement.agents:
            options.append([*np.split(np.concatenate(present), np.cumsum(placement.counts)[:-1])])
        for option in options:
            pairs = list(zip(option, shapes, strict=True))
            if any(shape is not None for shape in shapes) and all(
                shape is None or (copy is not None and list(copy.shape) == shape) for copy, shape in pairs
            ):
                return [np.zeros(()) if shape is None or copy is None else copy for copy, shape in pairs]
        raise InputError(
            f"cannot resume: the checkpoint's s.{path} does not fit this run. Use the same algorithm, on the "
            f"{len(saved)} rank(s) that wrote it"
        )


def write_copies(group: h5py.Group, copies: Copies) -> None:
    """Into a new group: a numbered group for each array, with a dataset for each rank."""
    for index, (path, ranks) in enumerate(copies.items()):
        inner = group.create_group(str(index))
        inner.attrs.update(name=path, ranks=len(ranks))
        for rank, copy in enumerate(ranks):
            if copy is not None:
                inner.create_dataset(str(rank), data=copy).attrs.update(units="1", checksum=checksum(copy))


def read_copies(group: h5py.Group) -> Copies:
    """The inverse of ``write_copies``."""
    copies: Copies = {}
    for inner in group.values():
        ranks = copies[inner.attrs["name"]] = [None] * inner.attrs["ranks"]
        for rank, dataset in inner.items():
            ranks[int(rank)] = values = np.asarray(dataset)
            if checksum(values) != dataset.attrs["checksum"]:
                raise ValueError(f"the checkpoint's variable {inner.attrs['name']} does not match its checksum")
    return copies
