"""Several hosts in network namespaces, and a real SLURM. These need root."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from support import MPIDEC, TESTS, assert_same_run, finish, is_open_mpi, saved_rounds, start, wait_until

import mpidec as md

pytestmark = pytest.mark.multirank


def testbed(script, prefix, *size):
    if os.geteuid() or subprocess.run(["unshare", "--net", "--mount", "true"]).returncode or not shutil.which("ip"):
        pytest.skip("network namespaces need root and iproute2")
    with tempfile.TemporaryDirectory(prefix="bed") as parent:
        os.chmod(parent, 0o755)  # munge insists
        env = {f"{prefix}_NAME": f"t{os.getpid()}{prefix[0]}".lower(), f"{prefix}_DIR": f"{parent}/d"}

        def call(*arguments, code=0, **more):
            return finish(start([TESTS / "testbed" / script, *arguments], env | more), code)

        call.folder, call.name = Path(parent) / "d", env[f"{prefix}_NAME"]
        call("up", *size)
        try:
            yield call
        finally:
            call("down")


testbed.__test__ = False


@pytest.fixture(scope="module")
def hosts():
    yield from testbed("netns-cluster.sh", "NETNS", 4)


@pytest.fixture(scope="module")
def slurm():
    if not shutil.which("slurmctld", path=os.environ["PATH"] + ":/usr/sbin"):
        pytest.skip("SLURM is not installed")
    yield from testbed("slurm-up.sh", "SLURMTEST", 3)


def start_on_hosts(hosts, *arguments):
    agent = str(hosts.folder / "agent")
    if is_open_mpi():
        tcp = "--mca plm_rsh_no_tree_spawn 1 --mca pml ob1 --mca btl self,tcp"
        env = {"MPIDEC_MPIEXEC_ARGS": f"--mca plm_rsh_agent {agent} {tcp}"}
    else:
        env = {
            "MPIDEC_MPIEXEC_ARGS": f"-launcher ssh -launcher-exec {agent} -iface eth0",
            "UCX_TLS": "tcp,self",
            "UCX_NET_DEVICES": "eth0",
        }
    # The other library's dialect, to show that either is read.
    Path("hosts").write_text(f"# test hosts\r\n{hosts.name}-[1-4]" + (":1" if is_open_mpi() else " slots=1"))
    return start([hosts.folder / "enter", f"{hosts.name}-head", *MPIDEC, *arguments, "--hostfile", "hosts"], env)


def on_hosts(hosts, *arguments):
    return finish(start_on_hosts(hosts, *arguments))


def counters(hosts):
    return np.array([line.split()[1:3] for line in hosts("counters").out.splitlines()], int)


@pytest.mark.parametrize("name", ["nids", "dore"])
def test_the_kernels_bytes_agree_with_envelopes_and_interfaces(hosts, name):
    before = counters(hosts)
    job = {
        "algorithm": name,
        "data": "synthetic:rows=12,features=7000",
        "problem": "logistic:l2=1e-3",
        "rounds": 3000,
        "tol": 0,
    }
    on_hosts(hosts, "run", "--out", "run.h5", *(f"--{key}={value}" for key, value in job.items()))
    sent, frames = (counters(hosts) - before).T
    result = md.load("run.h5")
    traffic = result.traffic
    assert result.ranks["hosts"].tolist() == [f"{hosts.name}-{i}" for i in (1, 2, 3, 4)]
    assert result.x.tobytes() == md.run(**job, agents=result.config["agents"]).x.tobytes()
    np.testing.assert_array_equal(traffic["tcp_links"], traffic["links"])
    envelopes = traffic["tcp_bytes"] - traffic["payload_bytes"]
    if is_open_mpi():
        np.testing.assert_array_equal(envelopes, 22 * traffic["messages"])
    assert (envelopes > 0).all() and (envelopes < 400 * traffic["messages"]).all()
    stream = np.bincount(traffic["tcp_links"][:, 0], traffic["tcp_bytes"])
    rest = sent - 66 * frames - stream
    assert (rest >= 0).all() and rest.sum() < 1.5 * sum(map(np.sum, result.bookkeeping.values())) + 300_000


def test_doctor_sees_the_hosts_and_a_shaped_link(hosts):
    hosts("shape", "100mbit")
    try:
        out = on_hosts(hosts, "doctor").out
    finally:
        hosts("shape", "off")
    assert len(re.findall("^host ", out, re.MULTILINE)) == 4 and "launcher" in out
    rates = [float(rate) for rate in re.findall(r"bandwidth ([\d.]+) Mbit/s", out)]
    assert len(rates) == 3 and max(rates) < 110


def start_long_run(hosts, *options):
    job = ["--data=synthetic", "--tol=0", "--rounds=100000000", "--checkpoint-every=0.2s", "--out=run.h5"]
    process = start_on_hosts(hosts, "run", *job, *options)
    wait_until(lambda: saved_rounds("run.h5"))
    return process


@contextlib.contextmanager
def link_down(hosts, number):
    hosts("link", f"{hosts.name}-{number}", "down")
    try:
        yield
    finally:
        hosts("link", f"{hosts.name}-{number}", "up")


def processes_on(hosts, host):
    return subprocess.check_output(["ip", "netns", "pids", f"{hosts.name}-{host}"]).split()


def test_ctrl_c_is_recorded_by_ranks_on_other_hosts(hosts):
    process = start_long_run(hosts)
    process.send_signal(signal.SIGINT)
    finish(process, 130, 60)
    assert md.load("run.h5").reason == "stopped by SIGINT"


def test_the_command_ends_after_a_link_goes_down(hosts):
    process = start_long_run(hosts, "--timeout=6s")
    with link_down(hosts, 3):
        assert f"rank 2 on {hosts.name}-3 has not answered" in finish(process, 1, 60).err
        wait_until(lambda: not any(processes_on(hosts, host) for host in ("head", 1, 2, 4)), 20)
    assert md.load("run.h5").status == "failed" and saved_rounds("run.h5")


def test_a_second_ctrl_c_does_not_wait_for_a_lost_host(hosts):
    process = start_long_run(hosts)
    with link_down(hosts, 2):
        for _ in range(2):
            time.sleep(0.5)
            process.send_signal(signal.SIGINT)
        finish(process, 130, 20)
        wait_until(lambda: not processes_on(hosts, "head"), 10)


def queue(slurm):
    return slurm("run", "squeue", "-h", "-o", "%T").out.split()


def test_a_submitted_job_is_warned_requeues_and_ends_with_the_same_bits(slurm):
    folder = Path('it\'s a "folder" $HOME')
    folder.mkdir()
    job = {
        "algorithm": "dore",
        "data": "synthetic:rows=30,features=500",
        "problem": "logistic:l2=1e-3",
        "rounds": 4000,
        "tol": 0,
    }
    out = str(folder / "a b.h5")
    flags = [f"--{key}={value}" for key, value in job.items()] + [
        "--bandwidth=3Mbit",
        "--checkpoint-every=0.2s",
        f"--out={out}",
    ]
    number = slurm("run", *MPIDEC, "submit", "-n", 4, "--nodes", 3, "--time", "20m", *flags).out.split()[-1]
    wait_until(lambda: saved_rounds(out))
    slurm("run", "scancel", "--signal=USR1", number)
    wait_until(lambda: not queue(slurm), 240)
    log = next(Path().glob(f"*-{number}.log")).read_text()
    assert "stopped by SIGUSR1" in log and "Restarts=1" in slurm("run", "scontrol", "show", "job", number).out
    result = md.load(out)
    assert set(result.ranks["hosts"]) == {"n1", "n2", "n3"}
    assert_same_run(result, md.run(**job, agents=3), traffic=False)
    assert result.history["payload_bytes"][-1] == result.history["edge_bytes"][-1]


def test_a_study_as_a_job_array(slurm):
    Path("study.toml").write_text('agents = 2\ndata = "synthetic"\nalgorithm = ["nids", "dore"]\n')
    slurm("run", *MPIDEC, "submit", "study.toml")
    wait_until(lambda: not queue(slurm), 120)
    assert finish(start([*MPIDEC, "compare", "study.toml"])).err.count("converged (done before)") == 2
