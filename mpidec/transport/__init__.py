"""Bytes between ranks, counted. No other package imports mpi4py, and this one does so late."""
