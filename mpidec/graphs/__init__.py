"""Who talks to whom, and with what weights."""

from mpidec.graphs.resolve import mixing, mixing_matrix, resolve
from mpidec.graphs.sequence import GraphSequence
from mpidec.graphs.symmetric import Mixing
from mpidec.graphs.topologies import (
    GRAPHS,
    complete,
    directed_random,
    directed_ring,
    exponential,
    geometric,
    grid,
    hypercube,
    matching,
    one_peer,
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
    "GraphSequence",
    "Mixing",
    "complete",
    "directed_random",
    "directed_ring",
    "exponential",
    "geometric",
    "grid",
    "hypercube",
    "matching",
    "mixing",
    "mixing_matrix",
    "one_peer",
    "path",
    "random",
    "random_regular",
    "resolve",
    "ring",
    "star",
    "torus",
]
