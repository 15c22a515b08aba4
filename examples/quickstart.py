"""Your own objective in both schemes. Run it with `python` or with `mpirun -n 4 python`."""

import numpy as np

import mpidec as md


def local(i):
    """Agent i's private least squares. It is built only on the rank that holds agent i."""
    rng = np.random.default_rng(i)
    A, b = rng.standard_normal((400, 200)) / 20, rng.standard_normal(400)
    return md.Smooth(
        value=lambda x: np.sum((A @ x - b) ** 2) / 2, grad=lambda x: A.T @ (A @ x - b), L=np.linalg.norm(A, 2) ** 2
    )


nids = md.solve(local, np.zeros(200), md.NIDS(), graph=md.graphs.ring(10))
dore = md.solve(local, np.zeros(200), md.DORE(), agents=10)

if md.rank() == 0:
    for result in (nids, dore):
        print(result.config["algorithm"], result, f"{result.history['edge_bytes'][-1]:,} bytes")
    print("the answers differ by", np.linalg.norm(nids.x - dore.x))
