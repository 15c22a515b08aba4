"""A result file never yields a stale answer, never loses finished work, and never chooses code to run."""

import json
import os
import resource
import shutil
import signal
import socket
import stat
import sys
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import MPIDEC, Quadratics, assert_same_run, centres, cli, finish, mpirun, start

import mpidec as md
from mpidec.analysis.study import Study

PROBLEM = Quadratics(4, 300, rows=20)


def edit_config(path, change):
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["config"])
        change(config)
        file.attrs["config"] = json.dumps(config)


def soft_threshold(weight):
    return md.Prox(lambda x, stepsize: np.sign(x) * np.maximum(np.abs(x) - weight * stepsize, 0))


def ridge(weight):
    return lambda i: md.Smooth(lambda x: np.sum((x - i) ** 2 + weight * x**2) / 2, lambda x: x - i + weight * x, L=3)


def only_gradient(weight):
    return lambda i: md.Smooth(lambda x: 0.0, lambda x: x - i + weight * x**3, L=30)


CHANGES = {
    "l2": lambda v: {"local": lambda i: md.LeastSquares(np.eye(3), np.full(3, i), l2=v)},
    "function": lambda v: {"local": ridge(v)},
    "gradient": lambda v: {"local": only_gradient(v)},
    "prox": lambda v: {"regularizer": soft_threshold(v)},
    "ball": lambda v: {"regularizer": md.Prox(lambda x, stepsize: x / max(1, np.linalg.norm(x) / v))},
    "bounds": lambda v: {"regularizer": md.Box(upper=[v, 1, 1])},
}


@pytest.mark.parametrize("options", [{}, {"rounds": 9}, {"checkpoint_every": "off"}])
@pytest.mark.parametrize("change", CHANGES)
def test_resuming_another_problem_is_refused(change, options):
    def solve(value):
        given = {"local": ridge(0)} | CHANGES[change](value)
        return md.solve(x0=np.zeros(3), agents=3, out="run.h5", resume=True, **given, **options)

    first = solve(0.1)
    with pytest.raises(md.InputError, match="has changed"):
        solve(0.2)
    assert_same_run(solve(0.1), first)


METHOD = """
import mpidec as md
from helper import SHARE

class Method:
    def init(self, net):
        return md.State(x=net.x0(), g=net.scratch())

    def step(self, s, f, k):
        s.x -= 0.5 * SHARE * f.grad(s.x, s.g)
"""


def test_a_finished_file_is_not_passed_off_as_the_work_of_an_edited_method():
    script = "\nmd.run(data='synthetic', algorithm='__main__.Method', rounds=9, out='run.h5', resume=True)"
    Path("helper.py").write_text("SHARE = 1.0")
    for source, code in ((METHOD, 0), ("# a remark" + METHOD, 0), (METHOD.replace("0.5", "0.4"), 1)):
        Path("script.py").write_text(source + script)
        err = finish(start([sys.executable, "script.py"]), code).err
    assert "the algorithm has changed" in err


@pytest.mark.parametrize(
    "source",
    [
        "class M:\n    def _rate(self): return RATE\n    def step(self): return self._rate()\npart = M()",
        "class M:\n    rate = staticmethod(lambda: RATE)\npart = M()",
        "class M:\n    rate = property(lambda self: RATE)\npart = M()",
        "class M:\n    def __init__(self, r): self._table = {'a': np.full(2, r)}\npart = M(RATE)",
        "part = (lambda rate: lambda k: rate)(RATE)",
        "part = functools.partial(pow, RATE)",
        "helper = types.ModuleType('helper')\nhelper.rate = lambda: RATE\npart = lambda k: helper.rate()",
    ],
)
def test_an_edit_is_noticed_wherever_it_lies(source):
    from mpidec.support.code_checksum import code_checksum

    def checksum(rate):
        scope = {"__name__": "mine"}
        exec("import functools, types, numpy as np\n" + source.replace("RATE", rate), scope)
        return code_checksum(scope["part"])

    assert checksum("0.1") == checksum("0.10") != checksum("0.2")


@pytest.mark.parametrize("edited", ["mine.py", "helper.py"])
def test_a_study_runs_again_after_its_own_code_is_edited(edited, monkeypatch):
    Path("mine.py").write_text(METHOD)
    Path("helper.py").write_text("SHARE = 1.0")
    Path("s.toml").write_text('data = "synthetic"\nalgorithm = ["nids", "mine.Method"]')
    monkeypatch.setattr(sys, "path", list(sys.path))
    try:
        before, again = ([run.job.out for run in Study.read(Path("s.toml"), {}).runs] for _ in range(2))
        Path(edited).write_text(Path(edited).read_text().replace("0.5", "0.4").replace("1.0", "0.9"))
        after = [run.job.out for run in Study.read(Path("s.toml"), {}).runs]
    finally:
        del sys.modules["mine"], sys.modules["helper"]
    assert before == again and before[0] == after[0] and before[1] != after[1]


def test_a_forced_job_that_is_requeued_resumes_its_own_file_and_not_the_old_one():
    job = ["--data", "synthetic", "--tol", 0, "--out", "run.h5"]
    cli("run", *job, "--rounds", 20, "--seed", 1)
    Path("job.sh").write_text(cli("submit", "-n", 1, *job, "--rounds", 20, "--force", "--dry-run").out)
    Path("srun").write_text('#!/bin/bash\nwhile [[ $1 == --* ]]; do shift; done\necho "$@" >started\nexec "$@"\n')
    Path("srun").chmod(0o755)
    slurm = {"PATH": f"{os.getcwd()}:{os.environ['PATH']}", "SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "1"}
    for resumes in (False, True):
        finish(start(["bash", "job.sh"], slurm | {"SLURM_RESTART_COUNT": "1"}))
        assert ("--resume" in Path("started").read_text()) == resumes and md.load("run.h5").config["seed"] == 0


def troubled(trouble, at):
    """A problem in which ``trouble()`` gives a factor for the gradients, from their ``at``-th draw on."""

    def local(i):
        f, draws = centres(3)(i), iter(range(10**9))
        return md.Smooth(
            f.value, f.grad, L=100, sample=lambda x, rng: f.grad(x) * (trouble() if next(draws) >= at else 1)
        )

    return local


def test_nan_after_a_resume_keeps_the_checkpoint():
    def solve(at, rounds, **options):
        return md.solve(troubled(lambda: np.nan, at), np.zeros(3), agents=2, rounds=rounds, tol=0, **options)

    good = solve(np.inf, 5000, out="run.h5")
    with pytest.warns(RuntimeWarning, match="NaN or infinity in round 5003"):
        solve(3, 6000, out="run.h5", resume=True)
    kept = md.load("run.h5")
    assert (kept.status, kept.rounds, kept.x.tobytes()) == (
        "diverged",
        5000,
        good.x.tobytes(),
    ) and "5003" in kept.reason
    assert_same_run(solve(np.inf, 6000, out="run.h5", resume=True), solve(np.inf, 6000))


@pytest.mark.filterwarnings("ignore:.*is kept")
@pytest.mark.parametrize("at", [0, 3])
@pytest.mark.parametrize(
    ("trouble", "raised"),
    [(lambda: 1 / 0, ZeroDivisionError), (lambda: signal.raise_signal(2) or 1, KeyboardInterrupt)],
)
def test_force_keeps_the_old_result_until_there_is_a_new_one(trouble, raised, at):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    PROBLEM.solve("nids", rounds=30, out="run.h5")
    before, troubles = Path("run.h5").read_bytes(), iter([trouble])
    with pytest.raises(raised):
        md.solve(troubled(lambda: next(troubles, lambda: 1)(), at), np.zeros(3), out="run.h5", force=True)
    assert Path("run.h5").read_bytes() == before


@pytest.mark.filterwarnings("ignore:the run diverged")
def test_so_it_does_if_the_new_run_meets_nan_at_once():
    PROBLEM.solve("nids", rounds=30, out="run.h5")
    with pytest.warns(UserWarning, match="is kept"):
        result = md.solve(troubled(lambda: np.nan, 2), np.zeros(3), out="run.h5", force=True)
    assert (md.load("run.h5").rounds, md.load(result.path).status) == (30, "diverged")


def test_so_does_a_pytorch_optimizer():
    torch = pytest.importorskip("torch")
    from mpidec.torch import DistributedOptimizer

    PROBLEM.solve("nids", rounds=30, out="run.h5")
    with pytest.raises(ZeroDivisionError), pytest.warns(UserWarning, match="is kept"):  # noqa: SIM117
        with DistributedOptimizer(torch.nn.Linear(2, 1), torch.optim.SGD, lr=0.1, out="run.h5", force=True):
            raise ZeroDivisionError
    assert md.load("run.h5").rounds == 30


@pytest.fixture
def limit_file_size():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    yield lambda size=before[0]: resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_failed_last_write_loses_neither_the_solution_nor_the_last_version(limit_file_size):
    PROBLEM.solve("dore", rounds=10, out="run.h5")
    with pytest.warns(RuntimeWarning, match="keeps its last checkpoint, of round 10.*in no file"):
        result = PROBLEM.solve("dore", rounds=50, out="run.h5", resume=True, progress=lambda _: limit_file_size(20_000))
    limit_file_size()
    assert os.listdir() == ["run.h5"] and result.path is None and result.write_error
    assert_same_run(result, PROBLEM.solve("dore", rounds=50))
    assert_same_run(result, PROBLEM.solve("dore", rounds=50, out="run.h5", resume=True))


def test_a_result_whose_folder_has_gone_is_saved_elsewhere(monkeypatch):
    os.mkdir("gone")
    monkeypatch.setattr("tempfile.tempdir", os.getcwd())

    def remove(progress):
        shutil.rmtree("gone", ignore_errors=True) if progress.round else None

    with pytest.warns(RuntimeWarning, match="instead") as caught:
        result = PROBLEM.solve("dore", rounds=50, out="gone/run.h5", progress=remove)
    assert_same_run(md.load(result.path), PROBLEM.solve("dore", rounds=50))
    assert stat.S_IMODE(result.path.stat().st_mode) == 0o600 and "keeps" not in str(caught[0].message)


def test_no_checkpoint_is_promised_where_there_is_none(limit_file_size):
    def shrink(progress):
        limit_file_size(20_000) if progress.round else None

    with pytest.raises(OSError, match="File too large(?!. It keeps)"):
        PROBLEM.solve("dore", rounds=50, out="run.h5", checkpoint_every=0, progress=shrink)


def test_a_resume_from_another_host_leaves_a_running_job_its_file(monkeypatch):
    def resume():
        return md.solve(centres(3), np.zeros(3), rounds=20, tol=0, out="run.h5", resume=True, progress=hold)

    def hold(progress):
        if progress.round == 5 and not reached.is_set():
            shutil.copy("run.h5", "killed.h5")
            reached.set()
            released.wait(60)

    reached, released = threading.Event(), threading.Event()
    job = threading.Thread(target=resume)
    job.start()
    try:
        assert reached.wait(60)
        monkeypatch.setattr(socket, "gethostname", lambda: "another-host")
        with pytest.raises(md.InputError, match="still being written"):
            resume()
    finally:
        released.set()
        job.join()
    os.replace("killed.h5", "run.h5")
    assert md.load("run.h5").status == "running" and resume().rounds == 20


@pytest.mark.parametrize("name", ["checkpoint/x", "checkpoint/y", "solution", "history/edge_bytes"])
def test_zeroed_bytes_are_noticed(name):
    PROBLEM.solve("nids", rounds=10, out="run.h5")
    with h5py.File("run.h5") as file:
        offset, size = file[name].id.get_offset(), file[name].id.get_storage_size()
    with open("run.h5", "r+b") as raw:
        raw.seek(offset + size // 2)
        raw.write(bytes(min(size // 2, 4096)))
    before = Path("run.h5").read_bytes()
    with pytest.raises(md.InputError, match="damaged.*checksum"):
        PROBLEM.solve("nids", rounds=20, out="run.h5", resume=True)
    assert Path("run.h5").read_bytes() == before


@pytest.mark.parametrize("mode", [0o600, 0o664])
@pytest.mark.parametrize("how", ["resume", "force"])
def test_a_file_keeps_its_permissions(how, mode):
    PROBLEM.solve("nids", rounds=3, out="run.h5")
    os.chmod("run.h5", mode)
    PROBLEM.solve("nids", rounds=6, out="run.h5", **{how: True})
    assert stat.S_IMODE(os.stat("run.h5").st_mode) == mode


def test_the_file_is_whole_from_the_moment_that_it_exists(monkeypatch):
    sizes, replace = [], os.replace

    def watched(source, target):
        sizes.append(os.path.getsize(target) if os.path.exists(target) else None)
        replace(source, target)

    monkeypatch.setattr(os, "replace", watched)
    PROBLEM.solve("nids", rounds=3, out="run.h5")
    assert sizes and 0 not in sizes


def test_resuming_a_job_that_was_killed_before_its_first_checkpoint_leaves_no_temporary_file():
    PROBLEM.solve("nids", rounds=0, out="run.h5")
    Path(".run.h5.0123abcd.tmp").touch()
    PROBLEM.solve("nids", rounds=3, out="run.h5", resume=True)
    assert os.listdir() == ["run.h5"]


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_file_loads_while_h5py_has_it_open(mode):
    result = PROBLEM.solve("nids", rounds=3, out="run.h5")
    with h5py.File("run.h5", mode):
        assert_same_run(md.load("run.h5"), result)


@pytest.mark.multirank
def test_the_file_may_be_named_on_rank_zero_alone():
    script = """
        import sys, numpy as np, mpidec as md
        from support import centres
        md.solve(centres(2), np.zeros(2), out="run.h5" if md.rank() == int(sys.argv[1]) else None)
    """
    assert mpirun(2, script, 1, code=2).err.count("rank 0 writes the result file") == 1
    mpirun(2, script, 0)
    assert md.load("run.h5").status == "converged"


MARK = "mark.leave"


@pytest.mark.parametrize(
    "options",
    [
        *({name: MARK} for name in ("algorithm", "schedule", "graph", "weights", "problem", "regularizer")),
        {"algorithm": "lead", "compressor": MARK},
        {"Method": f"lead:compressor={MARK}:x=1"},
        {"algorithm": {"name": "nids", "schedule": f" {MARK} "}},
        {"problem": f"network:model={MARK}"},
    ],
    ids=str,
)
def test_a_file_alone_never_runs_code(options):
    Path("mark.py").write_text("open('ran', 'w')")
    md.run(data="synthetic", rounds=3, out="run.h5")
    edit_config("run.h5", lambda config: config["job"].update(options))
    assert "name it again: mpidec resume run.h5 --" in cli("resume", "run.h5", "--rounds", 5, code=2).err
    assert not os.path.exists("ran")


def test_nor_through_its_recorded_parameters_nor_does_it_start_ranks():
    Path("mark.py").write_text("open('ran', 'w')")
    md.run(data="synthetic", rounds=3, out="run.h5")
    edit_config("run.h5", lambda config: config["job"].update(Ranks=1, HostFile="missing"))
    cli("resume", "run.h5", "--rounds", 4)
    edit_config("run.h5", lambda config: config["parameters"].update(schedule=MARK))
    cli("resume", "run.h5", "--rounds", 5, code=2)
    assert not os.path.exists("ran")


def test_the_user_names_their_own_parts_again_as_the_message_says():
    Path("mine.py").write_text(METHOD)
    Path("helper.py").write_text("SHARE = 1.0")
    cli("run", "--data", "synthetic", "--algorithm", "mine.Method", "--rounds", 3, "--out", "run.h5")
    advice = cli("resume", "run.h5", code=2).err.rpartition("mpidec ")[2].split()
    finish(start([*MPIDEC, *advice, "--rounds", 5]))
    assert md.load("run.h5").rounds == 5
