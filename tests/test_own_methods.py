"""A user's algorithm in plain NumPy means what it says, and resumes exactly."""

import runpy
from dataclasses import dataclass

import numpy as np
import pytest
from support import ROOT, Nesterov, Quadratics, assert_same_run, cli, error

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


MARINA = runpy.run_path(ROOT / "examples" / "marina.py")["MARINA"]


def test_marina_without_compression_is_gradient_descent():
    p, x = Quadratics(3, 5), np.zeros(5)
    for _ in range(20):
        x = x - 0.2 * p.gradients(x).mean(0)
    assert error(p.solve(MARINA(0.2, compressor=md.codecs.Identity()), rounds=20).x, x) < 1e-13


def test_marina_converges_resumes_and_is_charged_for_the_uplink_that_it_used():
    p, method = Quadratics(3, 50), MARINA(0.1, p=0.2)
    result = p.solve(method, record_every=1)
    assert result.status == "converged" and error(result.x, p.solution) < 1e-6
    uplinks = np.diff(result.history["edge_bytes"]) / 3 - 8 * 50
    assert set(uplinks) == {8 * 50, 8 + 8 * 5} and np.mean(uplinks == 8 * 50) == pytest.approx(0.2, abs=0.07)
    p.solve(method, rounds=9, out="run.h5")
    assert_same_run(p.solve(method, rounds=20, out="run.h5", resume=True), p.solve(method, rounds=20))


def test_each_gradient_draws_a_fresh_batch_unless_it_asks_otherwise():
    p, seen = Quadratics(2, 5), []

    class Sampler:
        def init(self, net):
            return md.State(x=net.x0())

        def step(self, s, f, k):
            seen.append([f.grad(s.x), f.grad(s.x), f.grad(s.x, same_batch=True), f.grad(s.x, full=True)])

    md.solve(lambda i: p.local(i, batch=2), p.x0, Sampler(), agents=2, rounds=2)
    (first, second, again, full), (next_round, *_) = seen
    assert len({g.tobytes() for g in (first, second, next_round, full)}) == 4 and (again == second).all()
    np.testing.assert_allclose(full, p.gradients(p.x0))


def test_run_takes_objects_as_solve_does():
    job = {"data": "diabetes", "agents": 4, "rounds": 30}
    named = md.run(**job, algorithm="lead", compressor="ternary", graph="star", regularizer="l1:weight=0.1")
    objects = {"compressor": md.codecs.Ternary(), "graph": md.graphs.star(4), "regularizer": md.L1(0.1)}
    assert_same_run(md.run(**job, algorithm=md.LEAD(), weights=md.mixing_matrix(md.graphs.star(4)), **objects), named)
    assert md.run(**job, algorithm=Nesterov(), out="run.h5").rounds == 30
    assert "written from Python" in cli("resume", "run.h5", code=2).err
    with pytest.raises(md.InputError, match="data must be text"):
        md.run(data=np.eye(3))


def test_a_master_worker_subclass_without_a_stepsize_is_told_so():
    class Plain(MasterWorker):
        pass

    with pytest.raises(md.InputError, match="Plain has no default stepsize"):
        md.solve(lambda i: md.Smooth(lambda x: x @ x / 2, lambda x: x, L=1), np.ones(3), Plain(), agents=3)
