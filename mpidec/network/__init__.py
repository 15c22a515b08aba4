"""Agents on ranks: their arrays, their channels, and their functions."""

from mpidec.network.functions import Functions
from mpidec.network.network import Network
from mpidec.network.placement import Placement

__all__ = ["Functions", "Network", "Placement"]
