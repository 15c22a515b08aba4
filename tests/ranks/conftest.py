import os

import pytest

from mpidec.transport import library


@pytest.fixture
def world():
    return library.import_mpi().COMM_WORLD


@pytest.fixture
def alone():
    return library.import_mpi().COMM_SELF


@pytest.fixture(autouse=True)
def _in_one_folder(_in_scratch_folder, world):
    os.chdir(world.bcast(os.getcwd()))
    yield
    world.Barrier()
