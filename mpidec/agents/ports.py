"""The two ends of a message: rows go out through a codec, and come in through it."""

from collections.abc import Sequence
from itertools import pairwise
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from mpidec.codecs.base import FRAME, Identity, compress
from mpidec.support import keys, limits
from mpidec.support.errors import InputError, NonFiniteError
from mpidec.transport.base import Lane, Messages

if TYPE_CHECKING:
    from mpidec.agents.network import Network

#: The master, where an agent's number is expected.
MASTER = -1


def cut(d: int, block: int | None, parts: int = 1, length: int = FRAME) -> list[slice]:
    """Stretches of about equal size and at most about ``length``, in a multiple of ``parts`` if d allows.

    They are cut between blocks. With no ``block`` there are only the ``parts``.
    """
    units = -(-d // (block or 1))
    count = min(units, parts * (-(-units // (parts * max(length // block, 1))) if block else 1))
    bounds = [min(d, units * i // count * (block or 1)) for i in range(count + 1)]
    return [slice(start, stop) for start, stop in pairwise(bounds)]


def _message_space(net: "Network", codec: Any, rows: int, columns: slice) -> np.ndarray:
    size = int(codec.max_bytes(columns.stop - columns.start, net.dtype))
    if size > limits.MESSAGE_BYTES:
        raise InputError(
            f"one message of this compressor could take {size:,} bytes, above the limit of "
            f"{limits.MESSAGE_BYTES:,}: keep fewer coordinates, or use a blockwise compressor"
        )
    return np.empty((rows, -(-size // 8) * 8), np.uint8)


class Outbox:
    """Sends ``columns`` of each sender's row to that sender's ranks.

    ``bytes`` counts each row's messages once, however many ranks they go to, and even if to none.
    """

    def __init__(
        self,
        net: "Network",
        codec: Any,
        columns: slice,
        senders: Sequence[int],
        ranks: Sequence[Sequence[int]],
        tag: int,
        stream: str,
    ) -> None:
        self.senders, self.width, self.messages = senders, columns.stop - columns.start, 0
        self._net, self._codec, self._start = net, codec, net.transport.start
        self._lanes = [[net.transport.lane_to(rank, tag) for rank in row] for row in ranks]
        self._encoded = [0] * len(senders)
        self._plain = isinstance(codec, Identity)
        self._use = -1, 0
        self._bound: np.ndarray | None = None
        self._direct: list[tuple[Lane, Any]] = []
        if not self._plain:
            self._space = list(_message_space(net, codec, len(senders), columns))
            block = getattr(codec, "block", None)
            skipped = columns.start // block if block else columns.start
            self._keys = [keys.skip_blocks(keys.stream(net.seed, stream, i), skipped) for i in senders]
        net.outboxes.append(self)

    @property
    def bytes(self) -> list[int]:
        if self._plain:
            return [self.messages * self.width * self._net.dtype.itemsize] * len(self.senders)
        return self._encoded

    def send(self, v: np.ndarray, receives: Messages = ()) -> list[Any]:
        """Start sending ``v``, which has a row per sender and becomes Q(v). Returns the ``receives``' requests."""
        self.messages += 1
        if self._plain:
            if v is not self._bound:
                self._bind(v)
            return self._start(self._direct, receives)
        net = self._net
        self._require_fit(v)
        self._use = net.round, self._use[1] + 1 if self._use[0] == net.round else 0
        counter = net.round + (self._use[1] << 48)  # a second message in one round gets other random numbers
        for i, row in enumerate(v):
            start, space, key = perf_counter(), self._space[i], keys.in_round(self._keys[i], counter)
            try:
                size = compress(self._codec, row, space, key)
            except NonFiniteError:  # the run ends at its next pause; until then the others need a message
                net.note_nonfinite(self.senders[i])
                row.fill(0)
                size = compress(self._codec, row, space, key)
            net.codec_seconds += perf_counter() - start
            self._encoded[i] += size
            message = net.transport.buffer(space[:size])
            self._start([(lane, message) for lane in self._lanes[i]], ())
        return self._start((), receives)

    def _require_fit(self, v: np.ndarray) -> None:
        shape, dtype = (len(self.senders), self.width), self._net.dtype
        if v.shape != shape or v.dtype != dtype:
            raise ValueError(f"the channel sends {dtype} rows of shape {shape}, not {v.dtype} {v.shape}")

    def _bind(self, v: np.ndarray) -> None:
        self._require_fit(v)
        self._bound, buffer = v, self._net.transport.buffer
        self._direct = [(lane, buffer(row)) for row, lanes in zip(v, self._lanes, strict=True) for lane in lanes]


class Inbox:
    """Receives one message from each of ``ranks``, in which a rank stands once for each of its senders.

    Uncompressed messages land in ``landing``, if that is given, and are not copied.
    """

    def __init__(
        self,
        net: "Network",
        codec: Any,
        columns: slice,
        ranks: Sequence[int],
        tag: int,
        landing: np.ndarray | None = None,
    ) -> None:
        self._net, self._codec, self._transport = net, codec, net.transport
        self.plain = isinstance(codec, Identity)
        if not self.plain:
            landing = _message_space(net, codec, len(ranks), columns)
        elif landing is None:
            landing = np.empty((len(ranks), columns.stop - columns.start), net.dtype)
        self._rows = list(landing)
        self.receives = [(Lane(r, tag), net.transport.buffer(row)) for r, row in zip(ranks, landing, strict=True)]
        self._sizes: list[int] | None = None if self.plain else []
        self._requests: list[Any] = []

    def post(self) -> None:
        """Be ready for this round's messages."""
        self._requests = self._transport.start((), self.receives)

    def arrived(self) -> bool:
        """Whether they are here."""
        return self._transport.arrived(self._requests)

    def wait(self, flush: bool = False) -> None:
        """Wait until they are here, and with ``flush`` until this rank's own have left."""
        self._transport.wait(self._requests, self._sizes, flush)

    def read(self, i: int, scratch: np.ndarray) -> np.ndarray:
        """The i-th sender's vector: decoded into ``scratch``, or where it landed."""
        if self._sizes is None:
            return self._rows[i]
        start = perf_counter()
        self._codec.decode(self._rows[i][: self._sizes[i]], scratch)
        self._net.codec_seconds += perf_counter() - start
        return scratch
