"""The kernels' cache on disk: shared by jobs, damaged, stale or full, it never changes a result."""

import importlib
import os
import resource
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

SOURCES = {
    "cached_constants": "OFFSET = 0\n",
    "cached_inner": "from mpidec.kernels import kernel\n@kernel\ndef first(x):\n    return x[0]\n",
    "cached_outer": (
        "from cached_constants import OFFSET\nfrom cached_inner import first\nfrom mpidec.kernels import kernel\n"
        "@kernel\ndef outer(x):\n    return first(x) + OFFSET\n"
    ),
}
SINGLE, DOUBLE = np.array([1.5, 0], np.float32), np.array([2.5, 0])


@pytest.fixture
def job(monkeypatch, tmp_path):
    """A function that gives a module as a new process would find it: with nothing in memory."""
    for name, source in SOURCES.items():
        Path(f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def start(module):
        for name in SOURCES:
            sys.modules.pop(name, None)
        return importlib.import_module(module)

    return start


def cached_files():
    return sorted(Path("__pycache__").iterdir())


@pytest.mark.parametrize("moment", [0, 1])
def test_two_jobs_that_write_at_once(job, monkeypatch, moment):
    """Whenever one job is about to put a file in place, another may save a second signature."""
    one, other, replace, calls = job("cached_inner"), job("cached_inner"), os.replace, []
    compiled = other.first._compiler.compile((numba.typeof(DOUBLE),), None)

    def interrupted(source, target):
        calls.append(target)
        if len(calls) == moment + 1:
            other.first._cache.save_overload((numba.typeof(DOUBLE),), compiled)
        replace(source, target)

    monkeypatch.setattr(os, "replace", interrupted)
    assert one.first(SINGLE) == 1.5
    if len(calls) <= moment:
        other.first(DOUBLE)
    later = job("cached_inner").first
    assert (later(DOUBLE), later(SINGLE)) == (2.5, 1.5)
    assert not later.stats.cache_misses


def swap(files):
    one, other = (path for path in files if path.suffix == ".nbc")
    contents = one.read_bytes()
    one.write_bytes(other.read_bytes())
    other.write_bytes(contents)


def rewrite(change):
    return lambda files: [path.write_bytes(change(path.read_bytes())) for path in files]


DAMAGE = {
    "swapped": swap,
    "empty": rewrite(lambda data: b""),
    "cut short": rewrite(lambda data: data[: len(data) // 2]),
    "zeroed": rewrite(lambda data: bytes(len(data))),
    "a hole": rewrite(lambda data: data[:200] + bytes(100) + data[300:]),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_files_are_compiled_again(job, damage):
    for misses in (2, 2, 0):
        first = job("cached_inner").first
        assert (first(SINGLE), first(DOUBLE)) == (1.5, 2.5)
        assert len(first.stats.cache_misses) == misses
        if not Path("damaged").exists():
            DAMAGE[damage](cached_files())
            Path("damaged").touch()


@pytest.mark.parametrize(
    ("module", "old", "new"), [("cached_inner", "x[0]", "x[0] + 10"), ("cached_constants", "= 0", "= 10")]
)
def test_an_upgrade_of_what_a_kernel_uses_reaches_it(job, module, old, new):
    assert job("cached_outer").outer(DOUBLE) == 2.5
    Path(f"{module}.py").write_text(SOURCES[module].replace(old, new))
    assert job("cached_outer").outer(DOUBLE) == 12.5


def test_a_full_disk_costs_only_time(job):
    first, limits = job("cached_inner").first, resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        value = first(DOUBLE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert value == 2.5 and cached_files() == []
