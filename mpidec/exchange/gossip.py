"""The channel between the agents of a graph."""

import functools

import numpy as np

from mpidec.codecs.base import FRAME, Codec, Identity, block_of
from mpidec.exchange.exchange import Exchange, cut
from mpidec.exchange.wire import Wire
from mpidec.graphs.plan import Plan
from mpidec.kernels import Coefficient
from mpidec.kernels.mixing import mix

#: ``(out, base, c)`` stands for ``out = base + c D(v)``. ``base`` may be ``out`` or None; ``out`` must not be ``v``.
Update = tuple[np.ndarray | None, np.ndarray | None, Coefficient]
_NO_UPDATE: Update = (None, None, 0.0)

#: An uncompressed vector is cut only to stay within MPI's 32-bit counts.
_PLAIN_LENGTH = 2**26


class Gossip:
    """Sends each agent's row along this round's edges, and gives D(v) = (I - W) v.

    ``start`` sends. Then ``finish`` or ``update`` waits and applies D to what was sent. A method that keeps
    copies of its neighbours' variables calls ``wait``, and then ``update`` with D ``of`` those copies.

    Parameters
    ----------
    heard
        Where the rows of neighbours on other ranks are to land, for such a method.
    """

    def __init__(self, wire: Wire, plan: Plan, codec: Codec, width: int, heard: np.ndarray | None = None) -> None:
        routing, tag = wire.routing(plan), wire.new_tag()
        self._wire, self._agents, self._plain = wire, routing.senders, isinstance(codec, Identity)
        self._heard = self._sent = np.empty((0, width), wire.dtype) if heard is None else heard
        self._pieces = [
            (
                columns,
                Exchange(wire, routing, codec, columns, tag, f"gossip{tag}", functools.partial(self._room, columns)),
            )
            for columns in cut(width, block_of(codec), 1, _PLAIN_LENGTH if self._plain else FRAME)
        ]
        _, self._last = self._pieces[-1]
        self._whole = self._plain and len(self._pieces) == 1

    def _room(self, columns: slice, rows: int) -> np.ndarray:
        if rows > len(self._heard):
            self._heard = np.empty((rows, self._heard.shape[1]), self._heard.dtype)
        return self._heard[:rows, columns]

    def start(self, v: np.ndarray) -> None:
        """Start sending each agent's row. ``v`` becomes Q(v), and must not change until the wait is over."""
        self._sent = v
        if self._whole:
            self._last.send(v, expecting=True)
            return
        for _, exchange in self._pieces:
            exchange.expect()
        for columns, exchange in self._pieces:
            exchange.send(v[:, columns])
            self._wire.transport.poll()

    def wait(self) -> None:
        """Wait until the neighbours' rows have landed, and this rank's own have left."""
        for columns, exchange in self._pieces:
            exchange.wait(exchange is self._last)
            if not self._plain:
                for source, row in enumerate(self._room(columns, len(exchange.route.sources))):
                    exchange.read(source, row)

    def finish(self, out: np.ndarray) -> np.ndarray:
        """Wait, and write D(v) into ``out``, which must not be ``v``. Returns ``out``."""
        self.update((out, None, 1.0))
        return out

    def update(self, first: Update, second: Update = _NO_UPDATE, of: np.ndarray | None = None) -> None:
        """Wait, and make the updates in the pass that forms D(v).

        With ``of``, an array that has rows for the neighbours too, D is of that, and there is no wait.
        """
        exchange, v, heard = self._last, self._sent, self._heard
        if of is not None:
            v, heard = of[: len(self._agents)], of[len(self._agents) :]
        elif self._whole:
            exchange.wait(True)
        else:
            self.wait()
        graph, numbers = exchange.route.neighbours
        y, y_base, b = first
        z, z_base, c = second
        if (bad := mix(graph, numbers, v, heard, y, y_base, b, z, z_base, c)) >= 0:
            self._wire.note_nonfinite(self._agents[bad])
