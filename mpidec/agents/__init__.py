"""Agents on ranks: their arrays, their channels, and their functions."""

from mpidec.agents.functions import Functions
from mpidec.agents.network import Network
from mpidec.exchange.placement import Placement

__all__ = ["Functions", "Network", "Placement"]
