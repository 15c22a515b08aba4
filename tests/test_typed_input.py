"""Everything that people type, other than data."""

import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

import mpidec as md
from mpidec.algorithms import ALGORITHMS
from mpidec.cluster import hostfile, slurm
from mpidec.codecs import CODECS
from mpidec.graphs import mixing
from mpidec.jobs.options import Job, read_job
from mpidec.support import spec, units


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0.5s", 0.5),
        ("10m", 600),
        ("10 MIN", 600),
        ("1h30m", 5400),
        ("2:00:00", 7200),
        ("1-00:00:01", 86401),
        ("250ms", 0.25),
        (3, 3),
    ],
)
def test_durations(text, seconds):
    assert units.duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "rate"),
    [("200Mbit", 2e8), ("1 gbit/s", 1e9), ("50Mbps", 5e7), ("25MB/s", 2e8), ("1MiB/s", 2**23), (1e6, 1e6)],
)
def test_bandwidths(text, rate):
    assert units.bandwidth(text) == rate


@pytest.mark.parametrize(
    ("parse", "text"),
    [(units.duration, t) for t in ("10:30", "-1s", "1,5s", "", "1e999")]
    + [(units.bandwidth, t) for t in ("200", "200MB", "200M", "0bit")],
)
def test_ambiguous_quantities_are_refused(parse, text):
    with pytest.raises(md.InputError):
        parse(text)


def test_names_in_any_letter_case():
    assert ALGORITHMS.build(" Gradient_Tracking: StepSize = 1e-1 ") == md.GradientTracking(0.1)
    assert ALGORITHMS.build("DORE:Master=Sharded,compressor=TopK") == md.DORE(
        master="sharded", compressor=md.codecs.TopK()
    )


@pytest.mark.parametrize("name", CODECS.parts)
def test_a_description_builds_the_same_part(name):
    assert CODECS.build(CODECS.describe(CODECS.build(name))) == CODECS.build(name)


def test_toml_as_windows_saves_it_with_flags_winning():
    text = 'N = 4\r\nTest_Data = "é.csv"\r\nrounds = 1e4\r\nseed = 1\r\nforce = true\r\n'
    text += '[algorithm]\r\nname = "dore"\r\neta = 0.5\r\n'
    Path("job.toml").write_bytes(text.encode("utf-8-sig"))
    expected = Job(n=4, test_data="é.csv", rounds=10_000, seed=0, algorithm="dore:eta=0.5")
    assert read_job("job.toml", {"seed": "0", "force": False, "tol": None}) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("algoritm = 'nids'", "Did you mean 'algorithm'"),
        ("rounds = 1.5", "whole number"),
        ("seed = [1, 2]", "compare"),
        ("a = ", "not valid TOML"),
        ("n = 1\nranks = 2", "twice"),
    ],
)
def test_bad_toml(text, message):
    Path("job.toml").write_text(text)
    with pytest.raises(md.InputError, match=message):
        read_job("job.toml", {})


@pytest.mark.parametrize(
    ("text", "slots"),
    [
        ("a slots=2\nb slots = 1 max_slots=4\n", {"a": 2, "b": 1}),
        ("\ufeff# hosts\r\na:2\r\n\r\nB  # spare\r\n", {"a": 2, "b": 1}),
        ("a\nb\na\n", {"a": 2, "b": 1}),
        ("a[01-03,07],b1", {"a01": 1, "a02": 1, "a03": 1, "a07": 1, "b1": 1}),
        ("r[1-2]n[9-10]:4", {"r1n9": 4, "r1n10": 4, "r2n9": 4, "r2n10": 4}),
        ("Me@10.0.0.1 3", {"Me@10.0.0.1": 3}),
    ],
)
def test_hostfiles(text, slots):
    Path("hosts").write_bytes(text.encode())
    assert hostfile.read_hostfile("hosts") == slots


@pytest.mark.parametrize(
    "text",
    ["", "a slots=0", "a slts=2", "-oProxyCommand=x", "a;b", "a[3-1]", "a[0-999999999]", "a[1-999][1-999]", "a b"],
)
def test_bad_hostfiles(text):
    Path("hosts").write_text(text)
    with pytest.raises(md.InputError, match="hosts"):
        hostfile.read_hostfile("hosts")


def test_the_example_hostfiles():
    assert [sum(hostfile.read_hostfile(path).values()) for path in sorted((ROOT / "hostfiles").iterdir())] == [
        4,
        11,
        11,
        12,
    ]


@given(st.lists(st.integers(1, 5), min_size=1, max_size=5), st.integers(1, 40))
def test_every_rank_gets_a_host(slots, ranks):
    counts = hostfile.assign(dict(enumerate(slots)), ranks)
    assert sum(counts.values()) == ranks and (ranks > sum(slots) or all(n <= slots[host] for host, n in counts.items()))


@given(st.text('abhms0123456789[]-,:=. \n#@eEMbit/{}"', max_size=30))
def test_any_text_parses_or_is_refused(text):
    Path("typed.txt").write_text(text)
    attempts = [
        units.duration,
        units.bandwidth,
        spec.parse,
        lambda t: CODECS.build(f"qsgd:{t}"),
        lambda t: ALGORITHMS.build(f"dore:beta={t}"),
    ]
    attempts += [
        lambda t: hostfile.read_hostfile("typed.txt"),
        lambda t: mixing("typed.txt"),
        lambda t: mixing(None, "typed.txt"),
    ]
    for attempt in attempts:
        try:
            assert attempt(text) is not None
        except md.InputError as error:
            assert str(error)


def test_names_stay_text_in_a_batch_script():
    nasty = "a b'\"$(touch sprung)`touch sprung`\n#SBATCH --nodes=99;.h5"
    script = slurm.batch_script([Job(n=2, data=nasty, out=nasty)], slurm.Request(nasty))
    assert "--nodes=99" not in script.partition("\n\n")[0]
    stub = 'srun() { printf "%s\\0" "$@"; exit; }\nSLURM_JOB_NUM_NODES=1\n'
    words = subprocess.run(["bash", "-c", stub + script], capture_output=True, text=True).stdout.split("\0")
    assert words[-3:-1] == [f"--data={nasty}", f"--out={nasty}"] and not Path("sprung").exists()
    with pytest.raises(md.InputError, match="plain sbatch option"):
        slurm.batch_script([Job(n=2, out="a")], slurm.Request("a", partition="x\nrm -r ~"))
