"""Which rank holds which agents."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mpidec.support import limits
from mpidec.support.errors import InputError, require_integer


@dataclass(frozen=True)
class Placement:
    """Consecutive agents on each rank, as evenly as they go.

    ``master`` is None for a decentralized method. A ``dedicated`` master is rank 0 and holds no agent,
    unless it is the only rank. With a ``sharded`` one, or one ``hosted`` on rank 0, every rank has agents.
    """

    agents: int
    ranks: int
    master: str | None = None

    @staticmethod
    def workers(ranks: int, master: str | None) -> int:
        """How many ranks hold agents."""
        return ranks - (master == "dedicated" and ranks > 1)

    def __post_init__(self) -> None:
        require_integer("agents", self.agents, 1, limits.AGENTS)
        if self.agents < (workers := self.workers(self.ranks, self.master)):
            beside = " beside the master" if workers < self.ranks else ""
            raise InputError(
                f"{self.agents} agents cannot fill {workers} ranks{beside}: "
                f"start at most {self.agents + self.ranks - workers} ranks"
            )

    @cached_property
    def _starts(self) -> list[int]:
        workers = self.workers(self.ranks, self.master)
        return [0] * (self.ranks - workers) + [self.agents * w // workers for w in range(workers + 1)]

    def of(self, rank: int) -> range:
        """The agents that ``rank`` holds."""
        return range(self._starts[rank], self._starts[rank + 1])

    @cached_property
    def owners(self) -> np.ndarray:
        """The rank that holds each agent."""
        return np.repeat(np.arange(self.ranks), self.counts)

    @cached_property
    def counts(self) -> list[int]:
        """How many agents each rank holds."""
        return [len(self.of(rank)) for rank in range(self.ranks)]
