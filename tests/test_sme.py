import numpy as np
import pytest
from support import Quadratics

import mpidec as md
from mpidec import sme


def second_moment(stepsize, order):
    mean, covariance = sme.moments([1, 2], 1, [1, 1], stepsize, 1 / stepsize, order)
    return mean @ mean + covariance.trace()


def test_check_values_and_weak_orders():
    values = np.array([[second_moment(1 / n, order) for order in ("exact", 1, 2)] for n in (32, 128, 256)])
    expected = [
        [0.16888662, 0.17483072, 0.16815485],
        [0.15735144, 0.15894587, 0.15730635],
        [0.15549234, 0.15629840, 0.15548110],
    ]
    np.testing.assert_allclose(values, expected, atol=1e-8)
    errors = np.abs(values[:, 1:] - values[:, :1])
    np.testing.assert_allclose(np.log2(errors[1] / errors[2]), [1, 2], atol=0.02)


HESSIAN, NOISE = np.array([[2, 0.5], [0.5, 1]]), np.array([[1, -0.3], [-0.3, 0.5]])


def test_the_exact_moments_follow_sgds_recursion():
    mean, covariance, step = np.array([1.0, -2]), 0, np.eye(2) - 0.1 * HESSIAN
    for _ in range(7):
        mean, covariance = step @ mean, step @ (covariance + np.zeros((2, 2))) @ step + 0.01 * NOISE
    got = sme.moments(HESSIAN, NOISE, [4, 1], 0.1, 7, "exact", minimiser=3)
    np.testing.assert_allclose(got[0], mean + 3)
    np.testing.assert_allclose(got[1], covariance)


@pytest.mark.parametrize("order", [1, 2])
def test_simulated_paths_match_the_closed_form(order):
    ends = sme.simulate(lambda x: HESSIAN @ x, NOISE, [10, -10], 0.2, 5, order=order, paths=2000, substeps=3)[-1]
    mean, covariance = sme.moments(HESSIAN, NOISE, [10, -10], 0.2, 5, order)
    np.testing.assert_allclose(ends.mean(0), mean, atol=0.02)
    np.testing.assert_allclose(np.cov(ends.T), covariance, atol=0.005)


def test_order_two_follows_gradient_descent_more_closely_on_a_quartic():
    x = 1.0
    for _ in range(20):
        x -= 0.05 * x**3
    first, second = (
        abs(sme.simulate(lambda x: x**3, lambda x: 0.0, [1], 0.05, 20, order=o, paths=1)[-1, 0, 0] - x) for o in (1, 2)
    )
    assert second < first / 5


PROBLEM = Quadratics(4, 30, rows=200, l2=0.2)
MODEL = sme.NoiseModel.of([PROBLEM.local(i) for i in range(4)])


def squared_errors(algorithm, batch, rounds, every):
    options = {"agents": 4, "rounds": rounds, "tol": 0, "reference": PROBLEM.solution, "record_every": every}
    errors = md.solve(lambda i: PROBLEM.local(i, batch=batch), PROBLEM.x0, algorithm, **options).history["error"]
    return (errors * np.linalg.norm(PROBLEM.solution)) ** 2


@pytest.mark.parametrize(
    "method",
    [
        md.DSGD(0.005),
        md.QSGD(0.005),
        md.DIANA(0.005),
        md.DORE(0.01),
        md.DIANA(0.002, compressor="rand-k:fraction=0.25"),
    ],
)
def test_predicted_floors(method):
    assert squared_errors(method, 4, 50_000, 50)[50:].mean() == pytest.approx(MODEL.floor(method, 4), rel=0.1)


def test_a_plan_reaches_its_accuracy_with_its_bytes():
    plans = MODEL.plans(2e-3, batches=[8, 64])
    assert (
        len(plans) == 10
        and plans == sorted(plans, key=lambda plan: plan.bytes)
        and isinstance(plans[0].algorithm, md.DORE)
    )
    best, runs = plans[0], []
    for seed in range(30):
        runs.append(
            md.solve(
                lambda i: PROBLEM.local(i, batch=best.batch),
                PROBLEM.x0,
                best.algorithm,
                agents=4,
                rounds=best.rounds,
                seed=seed,
            )
        )
    assert np.mean([np.sum((run.x - PROBLEM.solution) ** 2) for run in runs]) == pytest.approx(2e-3, rel=0.2)
    assert runs[0].history["edge_bytes"][-1] == pytest.approx(best.bytes, rel=0.1)
