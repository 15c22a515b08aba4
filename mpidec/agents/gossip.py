"""The channel between graph neighbours."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mpidec.agents.ports import Inbox, Outbox, cut
from mpidec.codecs.base import FRAME, Identity
from mpidec.kernels import lean_kernel, of_row

if TYPE_CHECKING:
    from mpidec.agents.network import Network
    from mpidec.graphs import Mixing

#: An uncompressed vector is cut only to stay within MPI's 32-bit counts.
_PLAIN_LENGTH = 2**26
#: Coordinates that are mixed at a time, within the fastest cache.
_STRETCH = 512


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
        self._net, self._own = net, len(net.local)
        self._graph = np.concatenate([near.starts + len(near.starts), near.rows])
        self._weights = np.concatenate([np.zeros(len(near.starts)), mixing.weights[near.edge]]).astype(net.dtype)
        # The row after the halo is scratch space for sums.
        self._space = np.empty((len(near.halo) + 1, net.d), net.dtype)
        self._halo = self._space[:-1]
        self._plain = isinstance(codec, Identity)
        sources = [net.placement.owner(agent) for agent in near.halo]
        length = _PLAIN_LENGTH if self._plain else FRAME
        self._parts = [
            (
                columns,
                Outbox(net, codec, columns, net.local, near.ranks, tag, f"gossip{tag}"),
                Inbox(net, codec, columns, sources, tag, self._halo[:, columns]),
            )
            for columns in cut(net.d, getattr(codec, "block", None), 1, length)
        ]
        _, self._outbox, self._inbox = self._parts[-1]
        self._simple = self._plain and len(self._parts) == 1
        self._v, self._wait = self._halo, net.transport.wait
        self._requests: list[Any] = []

    def start(self, v: np.ndarray) -> None:
        """Start sending each agent's row. ``v`` becomes Q(v), and must not change before ``finish``."""
        self._v = v
        if self._simple:
            self._requests = self._outbox.send(v, self._inbox.receives)
            return
        for _, _, inbox in self._parts:
            inbox.post()
        for columns, outbox, _ in self._parts:
            outbox.send(v[:, columns])
            self._net.transport.poll()

    def finish(self, out: np.ndarray) -> None:
        """Wait for the neighbours' rows, and write D(v) into ``out``, which must not be ``v``."""
        if out is not self._v:  # which the kernel refuses
            out.fill(0)
        self.apply(out, 1.0)

    def apply(self, y: Any, c: Any, x: Any = None, b: Any = 0.0) -> None:
        """A fused ``finish``: set ``y += c D(v)`` and ``x = v + b D(v)``. Either may be None, and not ``v``."""
        if self._simple:
            self._wait(self._requests, None, True)
        else:
            self._receive(self._halo)
        if (bad := _mix(self._graph, self._weights, self._v, self._space, y, c, x, b)) >= 0:
            self._net.note_nonfinite(self._net.local[bad])

    def share(self, q: np.ndarray) -> None:
        """For an array that has halo rows: compress and send the own rows, and receive the others."""
        self.start(q[: self._own])
        self._receive(q[self._own :])

    def difference(self, v: np.ndarray, out: np.ndarray) -> None:
        """D(v) for an array that has halo rows. Nothing is sent."""
        self._halo[...] = v[self._own :]
        out.fill(0)
        _mix(self._graph, self._weights, v[: self._own], self._space, out, 1.0, None, 0.0)

    def _receive(self, halo: np.ndarray) -> None:
        if self._simple:
            self._wait(self._requests, None, True)
        for columns, _, inbox in () if self._simple else self._parts:
            inbox.wait(inbox is self._inbox)
            if not self._plain:
                for i, row in enumerate(halo):
                    inbox.read(i, row[columns])
        if self._plain and halo is not self._halo:
            halo[...] = self._halo


@lean_kernel
def _require_apart(out: np.ndarray, v: np.ndarray) -> None:
    if out.shape != v.shape or out.ctypes.data == v.ctypes.data:
        raise ValueError("D(v) needs an array of its own, with a row for each local agent")


@lean_kernel
def _mix(
    graph: np.ndarray, weights: np.ndarray, v: np.ndarray, space: np.ndarray, y: Any, c: Any, x: Any, b: Any
) -> int:
    """Returns the first row of ``v`` that is not finite, or -1.

    Entries ``graph[i]`` up to ``graph[i + 1]`` of ``graph`` and ``weights`` describe agent i's edges. Few
    arrays are passed, because for short vectors each costs as much as the arithmetic.
    """
    (own, d), real, first_bad = v.shape, v.dtype.type, -1
    if y is not None:
        _require_apart(y, v)
    if x is not None:
        _require_apart(x, v)
    for i in range(own):
        ci, bi, bad = real(of_row(c, i)), real(of_row(b, i)), False
        for start in range(0, d, _STRETCH):
            stop = min(start + _STRETCH, d)
            mine, m = v[i, start:stop], space[-1, : stop - start]
            for j in range(len(m)):
                m[j] = 0
                bad |= mine[j] - mine[j] != 0
            for p in range(graph[i], graph[i + 1]):
                other = v[graph[p], start:stop] if graph[p] < own else space[graph[p] - own, start:stop]
                w = weights[p]
                for j in range(len(m)):
                    m[j] += w * (mine[j] - other[j])
            if y is not None:
                yi = y[i, start:stop]
                for j in range(len(m)):
                    yi[j] += ci * m[j]
            if x is not None:
                xi = x[i, start:stop]
                for j in range(len(m)):
                    xi[j] = mine[j] + bi * m[j]
        first_bad = i if bad and first_bad < 0 else first_bad
    return first_bad
