"""Who talks to whom, and with what weights."""

from mpidec.graphs.mixing import Mixing, mixing, mixing_matrix
from mpidec.graphs.topologies import (
    GRAPHS,
    complete,
    exponential,
    geometric,
    grid,
    hypercube,
    path,
    random,
    random_regular,
    ring,
    star,
    torus,
)
from mpidec.graphs.weights import WEIGHTS

__all__ = [
    "GRAPHS",
    "WEIGHTS",
    "Mixing",
    "complete",
    "exponential",
    "geometric",
    "grid",
    "hypercube",
    "mixing",
    "mixing_matrix",
    "path",
    "random",
    "random_regular",
    "ring",
    "star",
    "torus",
]
