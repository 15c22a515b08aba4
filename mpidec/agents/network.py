"""What an algorithm builds its state from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from mpidec.agents.gossip import Gossip, Neighbourhood
from mpidec.agents.ports import Outbox
from mpidec.agents.star import Broadcast, Upload
from mpidec.codecs.base import Identity
from mpidec.exchange.placement import Placement
from mpidec.kernels import kernel
from mpidec.support.errors import InputError
from mpidec.transport.base import Transport

if TYPE_CHECKING:
    from mpidec.graphs import Mixing

#: MPI promises no more tags than this. Messages that share a tag keep their order.
_TAGS = 32767
#: Entries that one rank receives in one call while vectors are averaged.
_AVERAGE_ENTRIES = 2**16


@dataclass(frozen=True)
class Kept:
    """Where a checkpointed array lies in its whole, which has ``height`` rows and d columns.

    This rank saves the first ``owned`` of its ``rows``; the others are copies of what another rank saves.
    """

    array: np.ndarray
    height: int
    rows: Sequence[int]
    owned: int
    columns: slice


class Network:
    """This rank's agents, and the arrays and channels that they use. Arrays have a row per local agent.

    Attributes
    ----------
    agents, local
        The number of agents in all, and the range of this rank's.
    d, dtype
        The length and type of a vector.
    mixing
        The graph and its weights, for a decentralized method.
    regularized, separable
        Whether there is a regulariser, and whether coordinates may be handled apart.
    round
        The current round, counted from 0.
    """

    def __init__(
        self,
        transport: Transport,
        placement: Placement,
        x0: np.ndarray,
        mixing: "Mixing | None" = None,
        seed: int = 0,
        regularizer: Any = None,
    ) -> None:
        self.regularizer = regularizer
        self.regularized = regularizer is not None
        self.separable = regularizer is None or hasattr(regularizer, "part")
        self.transport, self.placement, self.seed, self._mixing = transport, placement, seed, mixing
        self.agents, self.local = placement.agents, placement.of(transport.rank)
        self.d, self.dtype, self._x0 = x0.shape[-1], x0.dtype, x0
        self.starts_together = x0.ndim == 1
        self.round = 0
        self.codec_seconds = 0.0
        #: The first (round, agent) at which NaN or infinity was seen on this rank.
        self.nonfinite: tuple[int, int] | None = None
        self.compressed = False
        self.outboxes: list[Outbox] = []
        self.kept: dict[int, Kept] = {}
        self._workspaces: dict[str, np.ndarray] = {}
        self._scratch: dict[int, np.ndarray] = {}
        self._tags = 0

    @property
    def mixing(self) -> "Mixing":
        if self._mixing is None:
            raise InputError("a master/worker method has no graph")
        return self._mixing

    @cached_property
    def neighbourhood(self) -> Neighbourhood:
        return Neighbourhood(self.mixing, self)

    def note_nonfinite(self, agent: int) -> None:
        self.nonfinite = self.nonfinite or (self.round, agent)

    def new_tag(self) -> int:
        self._tags += 1
        return self._tags % _TAGS

    def _keep(self, height: int, rows: Sequence[int], owned: int, columns: slice) -> np.ndarray:
        array = np.zeros((len(rows), columns.stop - columns.start), self.dtype)
        self.kept[id(array)] = Kept(array, height, rows, owned, columns)
        return array

    def zeros(self, halo: bool = False) -> np.ndarray:
        """A variable that checkpoints keep. With ``halo``, rows for the neighbours elsewhere follow."""
        rows = [*self.local, *self.neighbourhood.halo] if halo else self.local
        return self._keep(self.agents, rows, len(self.local), slice(0, self.d))

    def x0(self) -> np.ndarray:
        """A variable that starts at each agent's starting point."""
        x = self.zeros()
        x[...] = self._x0 if self._x0.ndim == 1 else self._x0[self.local.start : self.local.stop]
        return x

    def scratch(self, halo: bool = False) -> np.ndarray:
        """An array whose contents do not outlast a round, so that checkpoints skip it."""
        return self._passing((len(self.local) + (len(self.neighbourhood.halo) if halo else 0), self.d))

    def master_scratch(self, columns: slice) -> np.ndarray:
        """A one-row scratch array of the master of ``columns``."""
        return self._passing((1, columns.stop - columns.start))

    def _passing(self, shape: tuple[int, ...]) -> np.ndarray:
        array = np.zeros(shape, self.dtype)
        self._scratch[id(array)] = array
        return array

    def allocated(self, array: np.ndarray) -> bool:
        """Whether ``array`` is one that came from here, or a view of one."""
        owner = id(array if array.base is None else array.base)
        return owner in self.kept or owner in self._scratch

    def model(self) -> np.ndarray:
        """The one-row variable, starting at x0, of which every rank holds the same copy."""
        x = self._keep(1, [0], int(self.transport.rank == 0), slice(0, self.d))
        x[...] = self._x0
        return x

    def master_zeros(self, columns: slice) -> np.ndarray:
        """A one-row variable of the master of ``columns``."""
        return self._keep(1, [0], 1, columns)

    def workspace(self, name: str, columns: slice) -> np.ndarray:
        """A one-row array as wide as ``columns``, in memory that all stretches share and so stays in cache."""
        width = columns.stop - columns.start
        if len(self._workspaces.get(name, ())) < width:
            self._workspaces[name] = self._passing((width + width // 8,))
        return self._workspaces[name][np.newaxis, :width]

    def _noting(self, codec: Any) -> Any:
        codec = Identity() if codec is None else codec
        self.compressed |= not isinstance(codec, Identity)
        return codec

    def gossip(self, codec: Any = None, lambda_min: float | None = None) -> Gossip:
        """A channel to the graph neighbours, with W rescaled to ``lambda_min`` if that is given."""
        return Gossip(self, self._noting(codec), self.mixing.rescaled(lambda_min))

    def upload(self, codec: Any, columns: slice, master: int) -> Upload:
        """A channel from all workers to the master of ``columns``."""
        return Upload(self, self._noting(codec), columns, master)

    def broadcast(self, codec: Any, columns: slice, master: int) -> Broadcast:
        """A channel from the master of ``columns`` to all workers."""
        return Broadcast(self, self._noting(codec), columns, master)

    def average(self, rows: np.ndarray, out: np.ndarray, everywhere: bool = True) -> np.ndarray:
        """The mean of all agents' rows, in ``out`` on every rank or on rank 0, by collectives. Not for use in a round.

        Each rank adds up a share of the columns in agent order, so placement changes no bit.
        """
        transport, counts = self.transport, self.placement.counts
        if transport.size == 1:
            _mean(rows, out)
            return out
        length = max(_AVERAGE_ENTRIES * transport.size // self.agents, transport.size)
        for start in range(0, len(out), length):
            wave = rows[:, start : start + length]
            bounds = [wave.shape[1] * rank // transport.size for rank in range(transport.size + 1)]
            shares = [b - a for a, b in pairwise(bounds)]
            mean = np.empty(shares[transport.rank], out.dtype)
            dealt = wave[0] if len(rows) == 1 else np.concatenate([wave[:, a:b].ravel() for a, b in pairwise(bounds)])
            columns = transport.alltoall(dealt, [len(rows) * n for n in shares], [n * len(mean) for n in counts])
            _mean(columns.reshape(self.agents, len(mean)), mean)
            whole = transport.allgather(mean, shares) if everywhere else transport.gather(mean, shares)
            out[start : start + len(whole)] = whole
        return out

    def lead(self, task: Callable[..., Any], term: Callable[[int, np.ndarray], np.ndarray], dtype: Any) -> Any:
        """Rank 0 runs ``task(mean)``, where ``mean(v)`` averages each local agent's ``term(i, v)``.

        The other ranks only serve those calls, so all stop together even if their arithmetic differs.
        Vectors travel as ``dtype``.
        """

        def mean(v: np.ndarray) -> np.ndarray | None:
            sent = v.astype(dtype)
            self.transport.broadcast(sent)
            if np.isnan(sent[0]):
                return None
            terms = np.array([term(i, sent.astype(float)) for i in range(len(self.local))], dtype)
            return self.average(terms.reshape(-1, self.d), sent, everywhere=False).astype(float)

        stop, outcome = np.full(self.d, np.nan), None
        if self.transport.rank == 0:
            outcome = task(mean)
            mean(stop)
        else:
            while mean(stop) is not None:
                pass
        return outcome


@kernel
def _mean(rows: np.ndarray, out: np.ndarray) -> None:
    """Entries on which all rows agree, such as a prox's zeros and bounds, come out exactly."""
    out[:] = 0
    for i in range(1, len(rows)):
        for j in range(len(out)):
            out[j] += rows[i, j] - rows[0, j]
    for j in range(len(out)):
        out[j] = rows[0, j] + out[j] / len(rows)
