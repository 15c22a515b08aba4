"""An algorithm's variables."""

from typing import TYPE_CHECKING, Any

import numpy as np


class State:
    """Named arrays, channels and constants.

    Assigning to an array copies into its buffer. So ``s.x = s.x - alpha * s.g`` is as correct as
    ``combine``, and channels and checkpoints always see the live values.
    """

    def __init__(self, **fields: Any) -> None:
        self.__dict__.update(fields)

    def __setattr__(self, name: str, value: Any) -> None:
        current = self.__dict__.get(name)
        if not isinstance(current, np.ndarray):
            raise AttributeError(
                f"cannot assign to s.{name}: only arrays that init() returned can change between rounds"
            )
        if value is not current:
            current[...] = value

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
