"""A rank's agents as a method sees them: their variables, their channels and their functions."""

from mpidec.agents.functions import Functions
from mpidec.agents.network import Network
from mpidec.agents.state import State

__all__ = ["Functions", "Network", "State"]
