"""The functions being minimised: each agent's smooth f_i, and the shared regulariser R."""

from mpidec.objectives.linear import LeastSquares, Logistic, Softmax
from mpidec.objectives.regularizers import L1, REGULARIZERS, Box, ElasticNet, NonNegative, Prox
from mpidec.objectives.smooth import Objective, Smooth

__all__ = [
    "L1",
    "REGULARIZERS",
    "Box",
    "ElasticNet",
    "LeastSquares",
    "Logistic",
    "NonNegative",
    "Objective",
    "Prox",
    "Smooth",
    "Softmax",
]
