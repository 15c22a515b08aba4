"""What a problem is: something that makes a task, given the rest of the job."""

from typing import NamedTuple, Protocol, runtime_checkable

from mpidec.algorithms import Algorithm
from mpidec.exchange.placement import Placement
from mpidec.jobs.options import Job
from mpidec.objectives.regularizers import Regularizer
from mpidec.runner.task import Task
from mpidec.transport.base import Transport


class Setting(NamedTuple):
    transport: Transport
    placement: Placement
    job: Job
    dtype: str
    algorithm: Algorithm
    regularizer: Regularizer | None


@runtime_checkable
class Problem(Protocol):
    @property
    def dtype(self) -> str:
        """The float type, unless the job names one."""

    def task(self, setting: Setting) -> Task:
        """Load this rank's data. Every rank calls it."""
