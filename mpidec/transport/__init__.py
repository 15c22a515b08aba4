"""Bytes between ranks, counted. No other package imports mpi4py, and this one does so late."""

from mpidec.transport.base import Lane, Transport
from mpidec.transport.session import connect

__all__ = ["Lane", "Transport", "connect"]
