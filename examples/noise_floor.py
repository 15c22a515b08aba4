"""The predicted mean squared error of four methods, drawn over real runs, and a plan for a given accuracy.

mpirun -n 5 python examples/noise_floor.py
"""

import numpy as np
from matplotlib.figure import Figure

import mpidec as md
from mpidec.analysis.figures import save

BATCH, ROUNDS = 4, 30_000


def local(i, batch=None):
    rng = np.random.default_rng(i)
    A = rng.standard_normal((500, 50))
    return md.LeastSquares(A, A @ (1 + 0.3 * rng.standard_normal(50)) + rng.standard_normal(500), batch=batch)


model, x0 = md.sme.NoiseModel.of([local(i) for i in range(4)]), np.zeros(50)
methods = {"DSGD": md.DSGD(0.004), "QSGD": md.QSGD(0.004), "DIANA": md.DIANA(0.004), "DORE": md.DORE(0.01, beta=0.4)}
options = {"agents": 4, "rounds": ROUNDS, "tol": 0, "record_every": 50, "reference": model.minimiser}
results = [md.solve(lambda i: local(i, BATCH), x0, method, **options) for method in methods.values()]

if md.rank() == 0:
    figure = Figure(figsize=(6.5, 3.8), layout="constrained")
    panel = figure.add_subplot(xscale="log", yscale="log", xlabel="rounds", ylabel="squared distance to x*")
    for (name, method), result in zip(methods.items(), results, strict=True):
        k, squared = (result.history["round"][1:], (result.history["error"][1:] * np.linalg.norm(model.minimiser)) ** 2)
        (line,) = panel.plot(k, squared, alpha=0.35, linewidth=0.8)
        panel.plot(k, model.predict(method, x0, k, BATCH), color=line.get_color(), label=name)
        print(f"{name:<6} floor: predicted {model.floor(method, BATCH):.4f}, measured {squared[k > 3000].mean():.4f}")
    panel.legend(title="predicted (runs are faint)", frameon=False)
    save(figure, "noise-floor.png")
    print("wrote noise-floor.png. The fewest bytes to a squared error of 0.01:", model.plans(0.01, x0)[0])
