"""Latency and bandwidth between ranks, by ping-pong."""

import statistics
from time import perf_counter

import numpy as np

from mpidec.transport.base import Transport

_LARGE = 2**21
_SECONDS = 0.1


def probe(transport: Transport, peer: int) -> tuple[float, float]:
    """One-way latency in seconds and bandwidth in bit/s from rank 0 to ``peer``. All ranks call it."""
    latency, bulk = (_one_way_seconds(transport, peer, size) for size in (8, _LARGE))
    transport.collect(None)
    return latency, 8 * _LARGE / bulk


def _one_way_seconds(transport: Transport, peer: int, size: int) -> float:
    """The first byte of each ping says whether another follows."""
    if transport.rank not in (0, peer):
        return 1.0
    lane, message = transport.lane_to(peer - transport.rank, 0), np.ones(size, np.uint8)
    ping, start = [(lane, transport.buffer(message))], perf_counter()
    times: list[float] = []
    while message[0]:
        before = perf_counter()
        if transport.rank:
            transport.wait(transport.start((), ping))
        else:
            message[0] = len(times) < 2 or before - start < _SECONDS
        transport.start(ping, ())
        transport.wait([], flush=True)
        if not transport.rank:
            transport.wait(transport.start((), ping))
        times.append((perf_counter() - before) / 2)
    return statistics.median(times[1:])
