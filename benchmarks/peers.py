"""DISROPT and tvopt at their best: with a NumPy gradient in place of their own, slower, function classes."""

import numpy as np


def disropt_tracking(grad, d, stepsize, rounds):
    """Gradient tracking on two ranks."""
    from disropt.agents import Agent
    from disropt.algorithms import GradientTracking
    from disropt.functions import AbstractFunction
    from disropt.problems import Problem
    from mpi4py import MPI

    class Function(AbstractFunction):
        input_shape, output_shape = (d, 1), (1, 1)

        def __init__(self):
            pass

        def subgradient(self, x, **options):
            return grad(x[:, 0])[:, None]

    other = [1 - MPI.COMM_WORLD.rank]
    agent = Agent(in_neighbors=other, out_neighbors=other, in_weights=[0.5, 0.5])
    agent.set_problem(Problem(Function()))
    method = GradientTracking(agent, np.zeros((d, 1)))
    method.run(rounds, float(stepsize))
    return method.get_result()[:, 0]


def tvopt_nids(gradients, d, adjacency, stepsize, rounds):
    from tvopt import costs, distributed_solvers, networks, sets

    class Cost(costs.Cost):
        def __init__(self, grad):
            super().__init__(sets.R(d, 1))
            self.smooth, self._grad = 2, grad

        def gradient(self, x):
            return self._grad(x[:, 0])[:, None]

    problem = {"f": costs.SeparableCost([Cost(grad) for grad in gradients]), "network": networks.Network(adjacency)}
    return distributed_solvers.nids(problem, stepsize, num_iter=rounds)[:, 0].mean(axis=1)


def scipy_lbfgs(X, y, rows, memory, wire_dtype, is_done):
    """What a user would write: SciPy's L-BFGS-B on every rank, over an all-reduce. Returns the rounds, or None.

    X and y are this rank's share of all ``rows``, with labels of -1 and +1. The penalty is scikit-learn's default.
    """
    from mpi4py import MPI
    from scipy.optimize import minimize
    from scipy.special import expit

    transposed, rounds = X.T.tocsr(), [0]

    def value_and_gradient(w):
        rounds[0] += 1
        if is_done(w):
            raise StopIteration
        margins = y * (X @ w)
        gradient = ((transposed @ (-y * expit(-margins)) + w / MPI.COMM_WORLD.size) / rows).astype(wire_dtype)
        MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, gradient)
        value = MPI.COMM_WORLD.allreduce(np.logaddexp(0, -margins).sum()) + w @ w / 2
        return value / rows, gradient.astype(float)

    options = {"maxcor": memory, "ftol": 0, "gtol": 0, "maxfun": 2000}
    try:
        minimize(value_and_gradient, np.zeros(X.shape[1]), jac=True, method="L-BFGS-B", options=options)
    except StopIteration:
        return rounds[0] - 1
    return None
