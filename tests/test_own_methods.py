"""A user's algorithm in plain NumPy means what it says, and resumes exactly."""

from dataclasses import dataclass

import numpy as np
import pytest
from support import Nesterov, Quadratics, assert_same_run, error

import mpidec as md
from mpidec.algorithms.master_worker.base import MasterWorker

PROBLEM = Quadratics(1, 5)


class HeavyBall:
    def __init__(self, style):
        self.style = style

    def init(self, net):
        return md.State(x=net.x0(), old=net.x0(), g=net.scratch())

    def step(self, s, f, k):
        new = s.x - 0.1 * f.grad(s.x, s.g) + 0.5 * (s.x - s.old)
        if self.style == "tuple":
            s.x, s.old = new, s.x
        elif self.style == "swap":
            s.old[...] = new
            s.x, s.old = s.old, s.x
        elif self.style == "held":
            previous = s.x
            s.x = 0
            s.x = new
            s.old = previous
        else:
            s.old = s.x
            s.x += new - s.x


@pytest.mark.parametrize("style", ["tuple", "swap", "held", "in place"])
def test_assignments_mean_what_they_do_in_numpy(style):
    x = old = PROBLEM.x0
    for _ in range(12):
        x, old = x - 0.1 * PROBLEM.gradients(x)[0] + 0.5 * (x - old), x
    PROBLEM.solve(HeavyBall(style), rounds=7, out="run.h5")
    assert error(PROBLEM.solve(HeavyBall(style), rounds=12, out="run.h5", resume=True).x, x) < 1e-14


def test_arrays_that_the_method_made_itself_are_checkpointed():
    p = Quadratics(3, 5)
    p.solve(Nesterov(), rounds=7, out="run.h5")
    assert_same_run(p.solve(Nesterov(), rounds=15, out="run.h5", resume=True), p.solve(Nesterov(), rounds=15))


@pytest.mark.parametrize("make", [list, lambda: {"t": 0}, lambda: np.random.default_rng(0)])
def test_a_resume_that_would_differ_is_refused(make):
    class Forgetful:
        def init(self, net):
            return md.State(x=net.x0(), memory=make())

        def step(self, s, f, k):
            if isinstance(s.memory, list):
                s.memory.append(s.x.copy())
            elif isinstance(s.memory, dict):
                s.memory["t"] += 1
            else:
                s.memory.random()

    PROBLEM.solve(Forgetful(), rounds=3, out="run.h5")
    with pytest.raises(md.InputError, match="s.memory.* changed during the run"):
        PROBLEM.solve(Forgetful(), rounds=6, out="run.h5", resume=True)


@dataclass(frozen=True)
class Plain(MasterWorker):
    def serve(self, p, f, gamma):
        p.reply = p.x - gamma * p.mean
        p.down.start(p.reply)


@dataclass(frozen=True)
class Proximal(MasterWorker):
    def serve(self, p, f, gamma):
        p.reply = p.x - gamma * p.mean
        f.prox(p.reply, gamma, p.columns)
        p.down.start(p.reply)


def test_a_master_that_leaves_out_the_prox_is_refused_a_regularizer():
    p, l1 = Quadratics(3, 5), md.L1(0.05)
    assert error(p.solve(Plain(0.2)).x, p.solution) < 1e-6
    with pytest.raises(md.InputError, match="Plain never calls f.prox"):
        p.solve(Plain(0.2), regularizer=l1)
    assert error(p.solve(Proximal(0.2), regularizer=l1).x, p.solve("nids", regularizer=l1).x) < 1e-6
