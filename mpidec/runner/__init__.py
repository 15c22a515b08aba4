"""The one loop that owns the clock, stopping, recording and checkpoints."""

from mpidec.runner.api import solve
from mpidec.runner.settings import Progress, Settings

__all__ = ["Progress", "Settings", "solve"]
