"""Means over all agents, by collectives. They are for set-up and records, and never part of a round."""

from collections.abc import Callable
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from mpidec.agents.network import Network
from mpidec.kernels import mean_of_rows

Outcome = TypeVar("Outcome")
Operator = Callable[[np.ndarray], np.ndarray]

#: Entries that one rank receives in one call while vectors are averaged.
_ENTRIES = 2**16


def average(net: Network, rows: np.ndarray, out: np.ndarray, everywhere: bool = True) -> np.ndarray:
    """The mean of all agents' rows, in ``out`` on every rank or on rank 0.

    Each rank adds up a share of the columns in agent order, so placement changes no bit.
    """
    transport, counts = net.transport, net.placement.counts
    if transport.size == 1:
        mean_of_rows(rows, out)
        return out
    length = max(_ENTRIES * transport.size // net.agents, transport.size)
    for start in range(0, len(out), length):
        wave = rows[:, start : start + length]
        bounds = [wave.shape[1] * rank // transport.size for rank in range(transport.size + 1)]
        shares = [b - a for a, b in pairwise(bounds)]
        mean = np.empty(shares[transport.rank], out.dtype)
        dealt = wave[0] if len(rows) == 1 else np.concatenate([wave[:, a:b].ravel() for a, b in pairwise(bounds)])
        columns = transport.alltoall(dealt, [len(rows) * n for n in shares], [n * len(mean) for n in counts])
        mean_of_rows(columns.reshape(net.agents, len(mean)), mean)
        whole = transport.allgather(mean, shares) if everywhere else transport.gather(mean, shares)
        out[start : start + len(whole)] = whole
    return out


def lead(
    net: Network, task: Callable[[Operator], Outcome], term: Callable[[int, np.ndarray], np.ndarray], dtype: DTypeLike
) -> Outcome | None:
    """Rank 0 runs ``task(mean)``, where ``mean(v)`` averages each local agent's ``term(i, v)``.

    The other ranks only serve those calls, so all stop together even if their arithmetic differs. They get
    None. Vectors travel as ``dtype``.
    """

    def serve(sent: np.ndarray) -> bool:
        """Replace rank 0's vector by the mean, unless it is the sign to stop."""
        net.transport.broadcast(sent)
        if going_on := not np.isnan(sent[0]):
            terms = np.array([term(i, sent.astype(float)) for i in range(len(net.local))], dtype)
            average(net, terms.reshape(-1, net.d), sent, everywhere=False)
        return going_on

    def mean(v: np.ndarray) -> np.ndarray:
        sent = v.astype(dtype)
        if np.isfinite(sent).all():  # NaN would be taken for the sign to stop
            serve(sent)
        return sent.astype(float)

    outcome = task(mean) if net.transport.rank == 0 else None
    while serve(np.full(net.d, np.nan, dtype)):
        pass
    return outcome
