"""Compiling an algorithm's kernels before the clock starts, by one round on a toy problem."""

import copy
from typing import Any

import numpy as np

from mpidec.codecs import CODECS
from mpidec.graphs import Mixing
from mpidec.network import Functions, Network, Placement
from mpidec.objectives import Smooth
from mpidec.objectives.regularizers import Penalty
from mpidec.record.meter import Meter
from mpidec.transport.base import Transport


def rehearse(algorithm: Any, real: Network) -> None:
    """Nothing is sent, and none of the user's code is called: with parts of theirs this does nothing."""
    codec = getattr(algorithm, "compressor", None)
    if not type(algorithm).__module__.startswith("mpidec.") or (codec and CODECS.name_of(codec) not in CODECS):
        return
    algorithm = copy.copy(algorithm)
    vars(algorithm).pop("_gains", None)
    object.__setattr__(algorithm, "schedule", None)
    x0 = np.sin(np.arange(min(real.d, 2**15 + 1), dtype=real.dtype) + 1)
    pair = Mixing(2, np.array([[0, 1]]), np.array([0.5]), 1.0, 1.0)
    net = Network(Transport(), Placement(2, 1, real.placement.master), x0, pair, 0, real.regularizer and Penalty())
    f = Functions(net, [Smooth(value=np.sum, grad=np.cos)] * 2)
    state = algorithm.init(net)
    f.watching = True
    algorithm.step(state, f, 0)
    Meter(f, state, None, None).read()
