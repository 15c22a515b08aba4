"""An emulated slow network, for people who cannot shape real links."""

import math
import os
import time
from collections import deque
from time import perf_counter
from typing import TYPE_CHECKING

from mpidec.transport.base import Buffer, Lane, Messages, Request
from mpidec.transport.mpi import MpiTransport

if TYPE_CHECKING:
    from mpi4py import MPI

#: The share of an Ethernet frame that TCP's payload fills.
_GOODPUT = 1448 / 1514
#: Sleeps overshoot, so shorter waits than this spin.
_SPIN = 2e-4


class PacedTransport(MpiTransport):
    """Gives each rank an uplink and a downlink of ``bandwidth`` bit/s, as on a switch.

    A message is handed to MPI when its last byte would have left the sender, and counts as received when
    the receiver's link would have had time for it too. A sender shares its link among its peers, so its
    message may have been flowing in for that many times its own length. Collectives are not paced.
    """

    def __init__(self, comm: "MPI.Intracomm", timeout: float, bandwidth: float) -> None:
        super().__init__(comm, timeout)
        self.bandwidth = bandwidth
        self._seconds_per_byte = 8 / (bandwidth * _GOODPUT)
        self._outgoing: deque[tuple[float, Lane, Buffer]] = deque()
        self._uplink_free = self._downlink_free = 0.0
        self._posted: list[Request] = []
        self._posted_at: dict[int, float] = {}
        self._arrived: dict[int, tuple[float, int]] = {}
        self._peers = [1] * self.size

    def open_connections(self) -> None:
        super().open_connections()
        self._peers = self.collect(len({lane.peer for lane in self.lanes}))

    def start(self, sends: Messages, receives: Messages) -> list[Request]:
        for lane, buffer in sends:
            self._uplink_free = max(self._uplink_free, perf_counter()) + len(buffer) * self._seconds_per_byte
            self._outgoing.append((self._uplink_free, lane, buffer))
        requests = super().start((), receives)
        self._posted += requests
        self._posted_at.update(dict.fromkeys(map(id, requests), perf_counter()))
        return requests

    def poll(self) -> None:
        now = perf_counter()
        while self._outgoing and self._outgoing[0][0] <= now:
            super().start([self._outgoing.popleft()[1:]], ())
        super().poll()
        if done := self._test_some(self._posted, self._statuses):
            for index, status in zip(done, self._statuses, strict=False):
                key, seconds = id(self._posted[index]), status.count * self._seconds_per_byte
                began = max(now - self._peers[status.source] * seconds, self._posted_at.pop(key) - seconds)
                self._downlink_free = max(self._downlink_free, began) + seconds
                self._arrived[key] = self._downlink_free, status.count
            self._posted = [request for request in self._posted if request]

    def _due(self, requests: list[Request]) -> float:
        return max((self._arrived.get(id(request), (math.inf,))[0] for request in requests), default=0.0)

    def arrived(self, requests: list[Request]) -> bool:
        return self._due(requests) <= perf_counter()

    def wait(self, requests: list[Request], sizes: list[int] | None = None, flush: bool = False) -> None:
        self.waiting_since = start = perf_counter()
        while True:
            self.poll()
            due, now = self._due(requests), perf_counter()
            if now >= due and not (flush and (self._outgoing or self._sends)):
                break
            next_event = min(due if due > now else math.inf, self._outgoing[0][0] if self._outgoing else math.inf)
            if self._sends or now - start < _SPIN or next_event - now < _SPIN:
                os.sched_yield()
            else:
                time.sleep(_SPIN / 4)
        lengths = [self._arrived.pop(id(request))[1] for request in requests]
        if sizes is not None:
            sizes[:] = lengths
        self.waiting_since = 0.0
        self.waited += perf_counter() - start
