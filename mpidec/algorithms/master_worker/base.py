"""The round that all master/worker methods share.

A method is three rules, each for one *piece* of the coordinates: what a worker sends, what the master does
with the mean, and what everyone does with the reply. Pieces are cache-sized, so the master answers the first
while workers still encode the last. Sharding the master only deals the pieces out to all ranks.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from mpidec.agents import Functions, Network
from mpidec.agents.ports import cut
from mpidec.agents.state import State
from mpidec.algorithms.base import Method
from mpidec.codecs import Identity
from mpidec.kernels import combine
from mpidec.support.errors import InputError
from mpidec.support.spec import choose


@dataclass(frozen=True)
class MasterWorker(Method):
    """Workers send their gradients, and the master replies with the model. Subclasses change either way.

    A piece has the views ``x`` (the model) and ``g`` (a gradient per worker), a view of each array in
    ``worker_memories``, and the channels ``up`` and ``down``. On its master it also has the workers'
    ``mean``, a ``reply`` to fill, and the arrays in ``master_memories``. All memories start at zero.

    Parameters
    ----------
    master
        ``dedicated``: rank 0 is the master. ``sharded``: every rank is a worker and the master of a share
        of the coordinates.
    """

    _: KW_ONLY
    compressor: Any = Identity()
    master: str = "dedicated"

    worker_memories: ClassVar[tuple[str, ...]] = ()
    master_memories: ClassVar[tuple[str, ...]] = ()
    compresses_reply: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "master", choose("master", self.master, ("dedicated", "sharded")))

    def columns(self, net: Network) -> list[slice]:
        """The pieces. A codec without blocks, such as top-k, then acts on each shard by itself."""
        shards = net.transport.size if self.master == "sharded" else 1
        if net.separable:
            return cut(net.d, getattr(self.compressor, "block", None), shards)
        if self.master == "sharded":
            raise InputError("this regularizer couples coordinates, so it needs master=dedicated")
        return [slice(0, net.d)]

    def width(self, net: Network) -> int:
        """The length of the vectors that the codec acts on, for its constants."""
        return net.d if hasattr(self.compressor, "block") else self.columns(net)[0].stop

    def init(self, net: Network) -> State:
        x, g = net.model(), net.scratch()
        memories = {name: net.zeros() for name in self.worker_memories}
        pieces, served = [], []
        for index, columns in enumerate(self.columns(net)):
            master = index % net.transport.size if self.master == "sharded" else 0
            fields = {name: array[:, columns] for name, array in {"x": x, "g": g, **memories}.items()}
            if mine := master == net.transport.rank:
                fields |= {name: net.master_zeros(columns) for name in self.master_memories}
                fields |= self.master_arrays(net, columns)
            up = net.upload(self.compressor, columns, master)
            down = net.broadcast(self.compressor if self.compresses_reply else None, columns, master)
            pieces.append(State(columns=columns, up=up, down=down, **fields, **self.constants(net, columns)))
            served += pieces[-1:] * mine
        return State(x=x, g=g, pieces=pieces, served=served, transport=net.transport, **memories)

    def master_arrays(self, net: Network, columns: slice) -> dict[str, Any]:
        """The master's scratch arrays for a piece."""
        return {"mean": net.workspace("mean", columns), "reply": net.master_scratch(columns)}

    def constants(self, net: Network, columns: slice) -> dict[str, Any]:
        """Numbers that the rules need for a piece."""
        return {}

    def step(self, s: State, f: Functions, k: int) -> None:
        self.begin(s)
        f.grad(s.x, s.g)
        for piece in s.pieces:
            self.send(piece)
            s.transport.poll()
        gamma = self.stepsize_in(k)
        for piece in s.served:
            self.answer(piece, f, gamma)
        for piece in s.pieces:
            self.receive(piece, piece.down.finish(), gamma)
        s.transport.wait([], flush=True)

    def begin(self, s: State) -> None:
        """Be ready for this round's messages."""
        for piece in s.pieces:
            piece.up.post()
            piece.down.post()

    def answer(self, p: State, f: Functions, gamma: float) -> None:
        """On a piece's master: wait for the workers, and reply."""
        p.up.finish(p.mean)
        self.serve(p, f, gamma)

    def send(self, p: State) -> None:
        """The worker's rule."""
        p.up.start(p.g)

    def estimate(self, p: State) -> None:
        """The master turns the mean of the messages into its estimate of the gradient."""

    def descend(self, p: State, f: Functions, gamma: float, out: np.ndarray) -> None:
        """The master's proximal gradient step from the model."""
        self.estimate(p)
        combine(out, (1.0, p.x), (-gamma, p.mean))
        f.prox(out, gamma, p.columns)

    def serve(self, p: State, f: Functions, gamma: float) -> None:
        """The master's rule."""
        self.descend(p, f, gamma, p.reply)
        p.down.start(p.reply)

    def receive(self, p: State, reply: np.ndarray, gamma: float) -> None:
        """Everyone's rule."""
        p.x[...] = reply
