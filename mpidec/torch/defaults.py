"""Algorithm parameters for neural networks, which have a learning rate but no known L."""

import dataclasses
from typing import Any

from mpidec.algorithms import APAPC, DIANA, DORE
from mpidec.codecs.base import is_unbiased
from mpidec.errors import InputError

#: A mini-batch gradient is mostly noise, so the memory h should average over many rounds.
_ALPHA = 0.05


def for_networks(algorithm: Any, lr: float) -> Any:
    """The algorithm with defaults at which its mean step is that of plain SGD at ``lr``."""
    if isinstance(algorithm, APAPC):
        raise InputError("APAPC needs a strongly convex problem, which a neural network is not")
    defaults: dict[str, Any] = {"stepsize": lr}
    if isinstance(algorithm, DORE):
        unbiased = is_unbiased(algorithm.compressor)
        defaults |= {"beta": 1.0, "eta": 0.0 if unbiased else 0.5, "alpha": _ALPHA if unbiased else 0.5, "momentum": 0.0}
        defaults["stepsize"] = lr / (algorithm.beta or 1.0)
    elif isinstance(algorithm, DIANA):
        defaults["alpha"] = _ALPHA
    unset = {name: value for name, value in defaults.items() if getattr(algorithm, name, 0) is None}
    return dataclasses.replace(algorithm, **unset) if unset else algorithm
