"""Stochastic modified equations: SGD as a diffusion, and the noise floors that follow from it."""

from mpidec.sme.equations import moments, simulate
from mpidec.sme.floors import NoiseModel, Plan

__all__ = ["NoiseModel", "Plan", "moments", "simulate"]
