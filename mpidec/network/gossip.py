"""The channel between graph neighbours."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mpidec.codecs.base import FRAME, Identity
from mpidec.kernels import kernel
from mpidec.network.ports import Inbox, Outbox, cut

if TYPE_CHECKING:
    from mpidec.graphs import Mixing
    from mpidec.network.network import Network

#: An uncompressed vector is cut only to stay within MPI's 32-bit counts.
_PLAIN_LENGTH = 2**26


class Neighbourhood:
    """The edges at this rank's agents.

    Rows are numbered with the rank's own agents first, and then the ``halo``: their neighbours elsewhere.
    Each agent's neighbours are listed in agent order, so sums do not depend on placement.
    """

    def __init__(self, mixing: "Mixing", net: "Network") -> None:
        local = net.local
        source, target = np.concatenate([mixing.edges, mixing.edges[:, ::-1]]).T
        mine = np.flatnonzero((source >= local.start) & (source < local.stop))
        mine = mine[np.lexsort((target[mine], source[mine]))]
        source, target = source[mine], target[mine]
        remote = (target < local.start) | (target >= local.stop)
        halo = np.unique(target[remote])
        self.halo: list[int] = halo.tolist()
        self.edge = mine % max(len(mixing.edges), 1)
        self.starts = np.searchsorted(source, np.arange(local.start, local.stop + 1))
        self.rows = np.where(remote, len(local) + np.searchsorted(halo, target), target - local.start)
        ranks: list[set[int]] = [set() for _ in local]
        for i, j in zip(source[remote].tolist(), target[remote].tolist(), strict=True):
            ranks[i - local.start].add(net.placement.owner(j))
        self.ranks = [sorted(row) for row in ranks]


class Gossip:
    """Exchanges a vector with each neighbour and gives D(v) = (I - W) v.

    D is formed as the sum of w_ij (v_i - v_j), never through W v: rounding in W's row sums would act as a
    constant force, which the dual variable of an exact method integrates until the iterates drift away.
    """

    def __init__(self, net: "Network", codec: Any, mixing: "Mixing") -> None:
        near, tag = net.neighbourhood, net.new_tag()
        self._transport, self._own = net.transport, len(net.local)
        self._graph = near.starts, near.rows, mixing.weights[near.edge].astype(net.dtype)
        self._halo = np.empty((len(near.halo), net.d), net.dtype)
        self._plain = isinstance(codec, Identity)
        sources = [net.placement.owner(agent) for agent in near.halo]
        self._parts = [
            (
                columns,
                Outbox(net, codec, columns, net.local, near.ranks, tag, f"gossip{tag}"),
                Inbox(net, codec, columns, sources, tag, self._halo[:, columns]),
            )
            for columns in cut(
                net.d, getattr(codec, "block", None), 1, _PLAIN_LENGTH if self._plain else FRAME
            )
        ]
        self._v = self._halo

    def start(self, v: np.ndarray) -> None:
        """Start sending each agent's row. ``v`` becomes Q(v), and must not change before ``finish``."""
        self._v, parts = v, self._parts
        if len(parts) == 1:
            _, outbox, inbox = parts[0]
            outbox.send(v)
            inbox.post()
            return
        for _, _, inbox in parts:
            inbox.post()
        for columns, outbox, _ in parts:
            outbox.send(v[:, columns])
            self._transport.poll()

    def finish(self, out: np.ndarray) -> None:
        """Wait for the neighbours' rows, and write D(v) into ``out``, which must not be ``v``."""
        self._receive(self._halo)
        starts, rows, weights = self._graph
        _difference(starts, rows, weights, self._v, self._halo, out)

    def share(self, q: np.ndarray) -> None:
        """For an array that has halo rows: compress and send the own rows, and receive the others."""
        self.start(q[: self._own])
        self._receive(q[self._own :])

    def difference(self, v: np.ndarray, out: np.ndarray) -> None:
        """D(v) for an array that has halo rows. Nothing is sent."""
        _difference(*self._graph, v[: self._own], v[self._own :], out)

    def _receive(self, halo: np.ndarray) -> None:
        last = self._parts[-1][2]
        for columns, _, inbox in self._parts:
            inbox.wait(inbox is last)
            if not self._plain:
                for i, row in enumerate(halo):
                    inbox.read(i, row[columns])
        if self._plain and halo is not self._halo:
            halo[...] = self._halo


@kernel
def _difference(
    starts: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    v: np.ndarray,
    halo: np.ndarray,
    out: np.ndarray,
) -> None:
    own, d = v.shape
    if (
        out.shape != v.shape
        or own != len(starts) - 1
        or d != halo.shape[1]
        or out.ctypes.data == v.ctypes.data
    ):
        raise ValueError("the difference needs an array of its own, with a row for each local agent")
    for i in range(own):
        if starts[i] == starts[i + 1]:
            out[i] = 0
        for p in range(starts[i], starts[i + 1]):
            other, w = v[rows[p]] if rows[p] < own else halo[rows[p] - own], weights[p]
            if p == starts[i]:
                for j in range(d):
                    out[i, j] = w * (v[i, j] - other[j])
            else:
                for j in range(d):
                    out[i, j] += w * (v[i, j] - other[j])
