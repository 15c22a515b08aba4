"""An algorithm's variables."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np


class State:
    """Named arrays, channels and constants.

    Assigning to an array stores a copy of the value, in the array's shape and type, and leaves the old one as
    it was. So ``s.x = s.x - alpha * s.g`` and ``s.x, s.old = new, s.x`` mean what they do in NumPy. When the
    round ends, ``settle`` moves the values into the buffers that records and checkpoints see.
    """

    #: The buffer of each field that has been assigned to in this round. Nested states share the list.
    _assigned: list[tuple["State", str, np.ndarray]]

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields, _assigned=[])
        for _, inner in walk(self):
            if isinstance(inner, State):
                vars(inner)["_assigned"] = self._assigned

    def __setattr__(self, name: str, value: object) -> None:
        fields = vars(self)
        current = fields.get(name)
        if not isinstance(current, np.ndarray):
            raise AttributeError(
                f"cannot assign to s.{name}: only arrays that init() returned can change between rounds"
            )
        if value is not current:
            fresh = np.empty_like(current)
            fresh[...] = value
            fields[name] = fresh
            self._assigned.append((self, name, current))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...  # the fields are the algorithm's own


def settle(state: State) -> None:
    """Put what was assigned back into the buffers that ``init`` made."""
    while state._assigned:  # latest first, so that each value travels back along its chain of copies
        holder, name, buffer = state._assigned.pop()
        buffer[...] = vars(holder)[name]
        vars(holder)[name] = buffer


def iterate_of(state: State) -> np.ndarray:
    """The rows that stand for the method's answer: ``output`` if there is such a field, and otherwise ``x``."""
    return vars(state).get("output", state.x)


def walk(holder: object, path: str = "") -> Iterator[tuple[str, object]]:
    """Everything in a state, with its dotted path, through nested states, lists and dictionaries."""
    if isinstance(holder, State):
        members = [(name, value) for name, value in vars(holder).items() if name != "_assigned"]
    elif isinstance(holder, dict):
        members = list(holder.items())
    else:
        members = list(enumerate(holder)) if isinstance(holder, list | tuple) else []  # type: ignore[arg-type]
    for name, value in members:
        yield f"{path}{name}", value
        yield from walk(value, f"{path}{name}.")
