"""Setting a run up and recording it, for ``solve`` and PyTorch alike; and the loop of ``solve``, with its stopping."""

from mpidec.runner.api import solve
from mpidec.runner.settings import Progress, Settings

__all__ = ["Progress", "Settings", "solve"]
