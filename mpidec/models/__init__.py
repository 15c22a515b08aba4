"""Fitted models: coefficients in the data's units, and predictions. Nothing here needs MPI or Numba."""
