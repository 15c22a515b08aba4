"""Each method against its recursion, written literally with dense matrices."""

from dataclasses import dataclass

import h5py
import numpy as np
import pytest
from support import Quadratics, error

import mpidec as md
from mpidec.support import keys

N, D, ROUNDS = 6, 9, 25
PROBLEM = Quadratics(N, D)
GRAPH = md.graphs.random(N, seed=1)
W, EYE = md.mixing_matrix(GRAPH), np.eye(N)
X0 = np.random.default_rng(1).standard_normal((N, D))
STEP = 0.5 / PROBLEM.L
grad = PROBLEM.gradients


def iterates(algorithm, rounds=ROUNDS, name="x", x0=X0, **options):
    md.solve(PROBLEM.local, x0, algorithm, graph=GRAPH, rounds=rounds, tol=0, out="run.h5", force=True, **options)
    with h5py.File("run.h5") as file:
        return file["checkpoint"][name][()]


def soft(x, cut):
    return np.sign(x) * np.maximum(np.abs(x) - cut, 0)


def Q(codec, x, stream, agent, k):
    buf, out = np.empty(codec.max_bytes(len(x), float), np.uint8), np.empty(len(x))
    codec.decode(buf[: codec.encode(x, buf, keys.in_round(keys.stream(0, stream, agent), k))], out)
    return out


def Q_rows(codec, rows, stream, k):
    return np.array([Q(codec, row, stream, i, k) for i, row in enumerate(rows)])


@pytest.mark.parametrize("schedule", [None, "diminishing"])
def test_dgd_is_equation_3(schedule):
    x = X0
    for k in range(ROUNDS):
        x = W @ x - STEP / (np.sqrt(k + 1) if schedule else 1) * grad(x)
    assert error(iterates(md.DGD(STEP, schedule=schedule)), x) < 1e-13


def test_extra_is_equation_5():
    old, x = X0, W @ X0 - STEP * grad(X0)
    for _ in range(ROUNDS - 1):
        old, x = x, (EYE + W) / 2 @ (2 * x - old) - STEP * grad(x) + STEP * grad(old)
    assert error(iterates(md.EXTRA(STEP)), x) < 1e-12


def test_nids_is_equation_6():
    old, x = X0, (EYE + W) / 2 @ (X0 - STEP * grad(X0))
    for _ in range(ROUNDS - 1):
        old, x = x, (EYE + W) / 2 @ (2 * x - old - STEP * grad(x) + STEP * grad(old))
    assert error(iterates(md.NIDS(STEP)), x) < 1e-12


def test_proximal_extra():
    z = W @ X0 - STEP * grad(X0)
    old, x = X0, soft(z, STEP * 0.05)
    for _ in range(ROUNDS - 1):
        z = z - x + (EYE + W) / 2 @ (2 * x - old) - STEP * (grad(x) - grad(old))
        old, x = x, soft(z, STEP * 0.05)
    assert error(iterates(md.EXTRA(STEP), regularizer=md.L1(0.05)), x) < 1e-12


def test_proximal_nids_with_a_stepsize_for_each_agent():
    each_L = np.array([[PROBLEM.local(i).L] for i in range(N)])
    steps = STEP * each_L.max() / each_L
    c = np.linalg.eigvalsh(EYE - W)[-1] / np.linalg.eigvalsh(np.sqrt(steps) * (EYE - W) * np.sqrt(steps.T))[-1] / 2
    mixed = EYE - c * steps * (EYE - W)
    z = mixed @ (X0 - steps * grad(X0))
    old, x = X0, soft(z, steps * 0.05)
    for _ in range(ROUNDS - 1):
        z = z - x + mixed @ (2 * x - old - steps * (grad(x) - grad(old)))
        old, x = x, soft(z, steps * 0.05)
    assert error(iterates(md.NIDS(STEP, per_agent=True), regularizer=md.L1(0.05)), x) < 1e-9


def test_gradient_tracking():
    x, s = X0, grad(X0)
    for _ in range(ROUNDS):
        old, x = x, W @ (x - STEP * s)
        s = W @ (s + grad(x) - grad(old))
    assert error(iterates(md.GradientTracking(STEP)), x) < 1e-12


def test_apapc():
    eta, tau, mu = 0.4, 0.3, 0.1
    x, p, y, c = X0, X0, 0, 1 / (1 + eta * mu)
    for _ in range(ROUNDS):
        v = tau * x + (1 - tau) * p
        z = c * (x - eta * (grad(v) - mu * v + y))
        m = (EYE - W) @ z / np.linalg.eigvalsh(EYE - W)[-1]
        y, p, x = y + m / eta, v + 2 * tau / (2 - tau) * (z - c * m - x), z - c * m
    assert error(iterates(md.APAPC(eta, tau=tau, mu=mu), name="p"), p) < 1e-10


def test_proximal_lead():
    codec, x, y, h = md.codecs.QSGD(3), X0, 0, 0
    for k in range(ROUNDS):
        z = x - STEP * (grad(x) + y)
        q = Q_rows(codec, z - h, "gossip1", k)
        m = 0.7 * (EYE - W) @ (h + q)
        h, y, x = h + 0.4 * q, y + m / (2 * STEP), soft(z - m / 2, STEP * 0.05)
    assert error(iterates(md.LEAD(STEP, compressor=codec, alpha=0.4, gamma=0.7), regularizer=md.L1(0.05)), x) < 1e-11


def test_choco():
    codec, x, h = md.codecs.TopK(k=3), X0, 0
    for k in range(ROUNDS):
        z = x - STEP * grad(x)
        h = h + Q_rows(codec, z - h, "gossip1", k)
        x = z - 0.3 * (EYE - W) @ h
    assert error(iterates(md.CHOCO(STEP, compressor=codec, gamma=0.3)), x) < 1e-12


@pytest.mark.parametrize("l1", [0, 0.05])
@pytest.mark.parametrize("codec", [md.codecs.Ternary(), md.codecs.TopK(k=4), md.codecs.Identity()])
def test_dore_is_algorithm_1(codec, l1):
    alpha, beta, gamma, eta = 0.2, 0.5, STEP, 0.3
    x_hat, h_i, h, e = X0[0], 0, 0, 0
    for k in range(ROUNDS):
        delta_i = Q_rows(codec, grad(x_hat) - h_i, "up", k)
        h_i = h_i + alpha * delta_i
        delta = delta_i.mean(axis=0)
        x = soft(x_hat - gamma * (h + delta), gamma * l1)
        h = h + alpha * delta
        q = x - x_hat + eta * e
        q_hat = Q(codec, q, "down", -1, k)
        e, x_hat = q - q_hat, x_hat + beta * q_hat
    method = md.DORE(gamma, compressor=codec, alpha=alpha, beta=beta, eta=eta)
    result = md.solve(
        PROBLEM.local, X0[0], method, agents=N, rounds=ROUNDS, tol=0, regularizer=md.L1(l1) if l1 else None
    )
    assert error(result.x, x if l1 else x_hat) < 1e-11


@pytest.mark.parametrize("name", ["dsgd", "qsgd", "mem-sgd", "double-squeeze", "diana", "ef21"])
def test_the_baselines(name):
    codec = md.codecs.Identity() if name == "dsgd" else md.codecs.Ternary()
    s, x, memory, e = 1 / (1 + codec.variance(D)), X0[0], 0, 0
    for k in range(ROUNDS):
        if name in ("dsgd", "qsgd"):
            g = Q_rows(codec, grad(x), "up", k).mean(0)
        elif name in ("diana", "ef21"):
            delta = Q_rows(codec, grad(x) - memory, "up", k)
            g = (memory + (delta if name == "diana" else s * delta)).mean(0)
            memory = memory + (s / 2 if name == "diana" else s) * delta
        else:
            v = grad(x) + memory
            sent = s * Q_rows(codec, v, "up", k)
            memory, g = v - sent, sent.mean(0)
            if name == "double-squeeze":
                v = g + e
                g = s * Q(codec, v, "down", -1, k)
                e = v - g
        x = x - STEP / 4 * g
    method = md.algorithms.ALGORITHMS.find(name)(STEP / 4, compressor=codec)
    assert error(md.solve(PROBLEM.local, X0[0], method, agents=N, rounds=ROUNDS, tol=0).x, x) < 1e-9


def test_dore_with_momentum_and_no_compression_is_fista():
    x = old = ahead = X0[0]
    for _ in range(ROUNDS):
        old, x = x, soft(ahead - STEP * grad(ahead).mean(0), STEP * 0.05)
        ahead = x + 0.6 * (x - old)
    method = md.DORE(STEP, compressor="none", momentum=0.6)
    assert (
        error(md.solve(PROBLEM.local, X0[0], method, agents=N, rounds=ROUNDS, tol=0, regularizer=md.L1(0.05)).x, x)
        < 1e-12
    )


def test_a_users_algorithm_in_plain_numpy():
    @dataclass(frozen=True)
    class Diffusion:
        stepsize: float

        def init(self, net):
            return md.State(x=net.x0(), g=net.scratch(), gossip=net.gossip())

        def step(self, s, f, k):
            f.grad(s.x, out=s.g)
            s.x = s.x - self.stepsize * s.g
            s.gossip.start(s.x)
            s.gossip.finish(out=s.g)
            s.x -= s.g

    x = X0
    for _ in range(ROUNDS):
        x = W @ (x - STEP * grad(x))
    assert error(iterates(Diffusion(STEP)), x) < 1e-13


@pytest.mark.parametrize("algorithm", [md.NIDS(0.1), md.LEAD(0.1)])
def test_a_change_spreads_one_hop_in_each_exchange(algorithm):
    def rows(shift):
        def local(i):
            return md.Smooth(np.sum, lambda x: x - i - shift * (i == 0))

        md.solve(local, np.zeros(4), algorithm, graph=md.graphs.path(8), rounds=3, out="run.h5", force=True)
        with h5py.File("run.h5") as file:
            return file["checkpoint/x"][()]

    assert (rows(0) != rows(100)).any(axis=1).tolist() == [True] * 4 + [False] * 4
