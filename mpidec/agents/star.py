"""The channels between workers and the master of one stretch of the coordinates."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mpidec.agents.ports import MASTER, Inbox, Outbox
from mpidec.kernels import first_nonfinite_row

if TYPE_CHECKING:
    from mpidec.agents.network import Network


class Upload:
    """Each worker's vector goes to rank ``master``, which gets their mean."""

    def __init__(self, net: "Network", codec: Any, columns: slice, master: int) -> None:
        here, tag, self._net = net.transport.rank == master, net.new_tag(), net
        self._outbox = Outbox(net, codec, columns, net.local, [[] if here else [master]] * len(net.local), tag, "up")
        remote = [net.placement.owner(i) for i in range(net.agents if here else 0) if i not in net.local]
        self._inbox = Inbox(net, codec, columns, remote, tag)
        self._scratch = net.workspace("decoded", columns)[0]
        self._v = np.empty((0, 0))
        self.post, self.arrived = self._inbox.post, self._inbox.arrived

    def start(self, v: np.ndarray) -> None:
        """Start sending each worker's row. ``v`` becomes Q(v), and must not change in this round."""
        self._v = v
        self._outbox.send(v)
        if self._inbox.plain and (bad := first_nonfinite_row(v)) >= 0:  # a codec notices that itself
            self._net.note_nonfinite(self._net.local[bad])

    def finish(self, out: np.ndarray) -> None:
        """On the master: wait, and write the mean into the one row of ``out``. Sums run in agent order."""
        self._inbox.wait()
        local, total = self._net.local, out[0]
        for i in range(self._net.agents):
            if i in local:
                row = self._v[i - local.start]
            else:
                row = self._inbox.read(i if i < local.start else i - len(local), self._scratch if i else total)
            if i:
                total += row
            elif row is not total:
                total[:] = row
        if self._net.agents > 1:
            total *= 1 / self._net.agents


class Broadcast:
    """Rank ``master`` sends one vector to every other rank, by plain sends so that each is counted."""

    def __init__(self, net: "Network", codec: Any, columns: slice, master: int) -> None:
        transport, tag = net.transport, net.new_tag()
        self._here = transport.rank == master
        if self._here:
            others = [(master + step) % transport.size for step in range(1, transport.size)]
            self._outbox = Outbox(net, codec, columns, [MASTER], [others], tag, "down")
        self._inbox = Inbox(net, codec, columns, [] if self._here else [master], tag)
        self._scratch = net.workspace("decoded", columns)[0]
        self._v = np.empty((0, 0))
        self.post, self.arrived = self._inbox.post, self._inbox.arrived

    def start(self, v: np.ndarray) -> None:
        """On the master: start sending one row. ``v`` becomes Q(v), and must not change in this round."""
        self._v = v
        self._outbox.send(v)

    def finish(self) -> np.ndarray:
        """On every rank: that row, valid until the next call on any channel."""
        if self._here:
            return self._v
        self._inbox.wait()
        return self._inbox.read(0, self._scratch)[np.newaxis]
