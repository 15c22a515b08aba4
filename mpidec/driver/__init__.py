"""The one loop that owns the clock, stopping, recording and checkpoints."""

from mpidec.driver.api import solve
from mpidec.driver.settings import Progress, Settings

__all__ = ["Progress", "Settings", "solve"]
