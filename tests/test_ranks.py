"""Runs the pytest-mpi tests of ranks/ under mpiexec."""

from pathlib import Path

import pytest
from support import PYTEST, finish, run_on_ranks, start_ranks

pytestmark = pytest.mark.multirank


@pytest.mark.parametrize("n", [2, 3, 5, 10])
def test_the_suite_on_ranks(n):
    names = ["topologies"] if n == 10 else ["topologies", "placement", "accounting"]
    run_on_ranks(n, *names)


def test_a_failure_on_one_rank_ends_the_suite_with_its_report():
    Path("test_one_fails.py").write_text(
        "def test_it():\n    from mpi4py import MPI\n"
        "    assert MPI.COMM_WORLD.rank != 1\n    MPI.COMM_WORLD.Barrier()\n"
    )
    done = finish(start_ranks(3, *PYTEST, "-p", "conftest", "test_one_fails.py"), code=None, timeout=60)
    assert "rank 1 failed" in done.err and "assert 1 != 1" in done.err
