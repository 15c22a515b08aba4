"""The account of a run's traffic and time, collected on rank 0 from every rank's counters."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from mpidec.agents import Functions
from mpidec.agents.ports import MASTER
from mpidec.record.layout import PURPOSES, TIMES

Tables = dict[str, np.ndarray]

_RANK_COLUMNS = [f"ranks/{part}_seconds" for part in TIMES] + [f"bookkeeping/{p}_bytes" for p in PURPOSES]


class Ledger:
    """Totals since round 0. ``earlier`` holds the tables of the file that a resumed run continues.

    Attributes
    ----------
    stepping, pausing
        This rank's seconds in rounds and between them, which the caller adds to.
    """

    def __init__(self, f: Functions, earlier: Mapping[str, np.ndarray]) -> None:
        self._f, self._net, self._earlier = f, f.net, earlier
        net, transport = f.net, f.net.transport
        self.stepping = self.pausing = 0.0
        self._tcp: Counter[int] = Counter()
        self._tcp_start: Mapping[int, int] = {}
        self._peers = sorted({lane.peer for lane in transport.lanes})
        peers = transport.collect(self._peers)
        head = 1 + len(_RANK_COLUMNS) + 3
        self._counts = [head + 3 * (n + len(p)) for n, p in zip(net.placement.counts, peers, strict=True)]
        if transport.rank:
            return
        starts = np.cumsum([0, *self._counts[:-1]])
        self._heads = starts[:, np.newaxis] + np.arange(head)
        triples = np.setdiff1d(np.arange(sum(self._counts)), self._heads).reshape(-1, 3)
        pairs = zip(net.placement.counts, peers, strict=True)
        is_agent = np.concatenate([np.arange(n + len(p)) < n for n, p in pairs])
        self._agent_rows, self._link_rows = triples[is_agent], triples[~is_agent]

        now = [(rank, peer) for rank, row in enumerate(peers) for peer in row]
        before = list(map(tuple, earlier.get("traffic/links", np.empty((0, 2), int)).tolist()))
        position = {link: i for i, link in enumerate(sorted({*now, *before}))}
        self.links = np.array(list(position), np.int64).reshape(-1, 2)
        self._now, self._before = [position[link] for link in now], [position[link] for link in before]
        self._base = np.zeros((len(position), 3), np.int64)
        self._link_history: list[np.ndarray] = []
        if earlier:
            self._take_up(position)
        self._edges = self._agent_edges()
        self._latest = np.zeros(0)

    def _take_up(self, position: dict[tuple[int, int], int]) -> None:
        earlier = self._earlier
        history = np.zeros((len(earlier["history/round"]), len(position), 2), np.int64)
        for column, name in enumerate(("payload_bytes", "messages")):
            self._base[self._before, column] = earlier[f"traffic/{name}"]
            history[:, self._before, column] = earlier[f"traffic/{name}_history"]
        self._link_history = list(history)
        if "traffic/tcp_links" in earlier:
            over_tcp = [position[a, b] for a, b in earlier["traffic/tcp_links"].tolist()]
            self._base[over_tcp, 2] = earlier["traffic/tcp_bytes"]

    def _agent_edges(self) -> np.ndarray:
        if self._net.placement.master:
            edges = np.column_stack([np.arange(self._net.agents), np.full(self._net.agents, MASTER)])
        else:
            edges = self._net.mixing.edges
        return np.concatenate([edges, edges[:, ::-1]])

    def start_rounds(self) -> None:
        """Collectives share the algorithm's sockets, so the kernel's counts are read around each stretch."""
        self._tcp_start = self._net.transport.tcp_sent()

    def stop_rounds(self) -> None:
        for peer, sent in self._net.transport.tcp_sent().items():
            self._tcp[peer] += sent - self._tcp_start[peer]

    def collect(self) -> None:
        """Bring every rank's counters to rank 0."""
        net, transport = self._net, self._net.transport
        senders = {agent: [0, 0, 0] for agent in (MASTER, *net.local)}
        for outbox in net.outboxes:
            for agent, size in zip(outbox.senders, outbox.bytes, strict=True):
                totals = senders[agent]
                totals[0] += size
                totals[1] += outbox.messages
                totals[2] += outbox.messages * outbox.width
        links = {peer: [0, 0, self._tcp[peer]] for peer in self._peers}
        for lane in transport.lanes:
            links[lane.peer][0] += lane.bytes
            links[lane.peer][1] += lane.messages
        parts = [self._f.seconds, net.codec_seconds, transport.waited]
        row = [self.stepping, *parts, max(self.stepping - sum(parts), 0), self.pausing]
        row += [transport.bookkeeping[purpose] for purpose in PURPOSES]
        row += [count for triple in (*senders.values(), *links.values()) for count in triple]
        self._latest = transport.gather(np.array(row, float), self._counts)

    def _link_totals(self) -> np.ndarray:
        totals = self._base.copy()
        totals[self._now] += self._latest[self._link_rows].astype(np.int64)
        return totals

    def _edge_totals(self) -> np.ndarray:
        """Bytes, messages and coordinates on each edge since the run was last started."""
        master = self._latest[self._heads[:, -3:]].sum(axis=0, keepdims=True)
        return np.concatenate([self._latest[self._agent_rows], master]).astype(np.int64)[self._edges[:, 0]]

    def entry(self) -> dict[str, float]:
        """On rank 0: the history's running totals at the last ``collect``."""
        links, edges = self._link_totals(), self._edge_totals().sum(axis=0).tolist()
        self._link_history.append(links[:, :2])
        sent = links.sum(axis=0).tolist()
        fresh = {"seconds": self._latest[self._heads[:, 0]].max(), "edge_bytes": edges[0], "dense_bytes": 4 * edges[2]}
        totals = {name: self._earlier.get(f"history/{name}", [0])[-1] + value for name, value in fresh.items()}
        return {"payload_bytes": sent[0], "messages": sent[1], **totals}

    def drop_entry(self) -> None:
        """Forget the last entry."""
        self._link_history.pop()

    def tables(self) -> Tables:
        """On rank 0: the datasets at the last ``collect``."""
        net, earlier = self._net, self._earlier
        links, edges, history = self._link_totals(), self._edge_totals(), np.array(self._link_history)
        tables = {"traffic/links": self.links, "edges/links": self._edges}
        for column, name in enumerate(("payload_bytes", "messages")):
            tables[f"traffic/{name}"] = links[:, column]
            tables[f"traffic/{name}_history"] = history[:, :, column]
            tables[f"edges/{name}"] = edges[:, column] + earlier.get(f"edges/{name}", 0)
        # A socket that took less than the payload only accompanies another transport.
        if (over_tcp := (links[:, 2] > 0) & (links[:, 2] >= links[:, 0])).any():
            tables |= {"traffic/tcp_links": self.links[over_tcp], "traffic/tcp_bytes": links[over_tcp, 2]}
        if not net.placement.master:
            tables["edges/weights"] = np.tile(net.mixing.weights, 2)
        tables["edges/agent_ranks"] = np.repeat(np.arange(net.transport.size), net.placement.counts)
        for name, column in zip(_RANK_COLUMNS, self._latest[self._heads[:, 1:-3]].T, strict=True):
            before = earlier.get(name, np.zeros(0))
            total = np.zeros(max(len(before), len(column)), np.int64 if name.endswith("bytes") else float)
            total[: len(column)] = column
            total[: len(before)] += before.astype(total.dtype)
            tables[name] = total
        return tables
