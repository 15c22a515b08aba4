"""Compressed L-BFGS: the round, its line search, its history, and what l1 and bounds add."""
