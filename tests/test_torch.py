import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
from support import assert_same_run, cli, mpirun, run_on_ranks

import mpidec as md
from mpidec.data.images import ImageSet

torch = pytest.importorskip("torch")


def images(rows, shape, seed):
    """Noise in which class c has a bright row c."""
    rng = np.random.default_rng(seed)
    pixels, labels = rng.integers(0, 128, (rows, *shape), np.uint8), (np.arange(rows) % 10).astype(np.uint8)
    pixels[np.arange(rows), :, labels] = 255
    return pixels, labels


@pytest.fixture
def cifar():
    Path("cifar/cifar-10-batches-bin").mkdir(parents=True)
    for seed, name in enumerate(["data_batch_1.bin", "data_batch_2.bin", "test_batch.bin"]):
        pixels, labels = images(20, (3, 32, 32), seed)
        np.column_stack([labels, pixels.reshape(20, -1)]).tofile(f"cifar/cifar-10-batches-bin/{name}")
    return "cifar"


@pytest.fixture
def idx():
    Path("idx").mkdir()
    for seed, part in enumerate(["train", "t10k"]):
        pixels, labels = images(200, (1, 28, 28), seed)
        Path(f"idx/{part}-images-idx3-ubyte.gz").write_bytes(
            gzip.compress(struct.pack(">4I", 0x803, 200, 28, 28) + pixels.tobytes())
        )
        Path(f"idx/{part}-labels.idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 200) + labels.tobytes())
    return "idx"


def test_the_readers(cifar, idx):
    np.testing.assert_array_equal(
        ImageSet(cifar, True).take(np.array([3, 25])), [images(20, (3, 32, 32), s)[0][r] for s, r in ((0, 3), (1, 5))]
    )
    np.testing.assert_array_equal(ImageSet(idx, False).take(np.arange(200)), images(200, (1, 28, 28), 1)[0])
    assert ImageSet(cifar, True).labels.tolist() == list(range(10)) * 4
    batch = Path("cifar/cifar-10-batches-bin/data_batch_1.bin")
    batch.write_bytes(batch.read_bytes()[:-1])
    with pytest.raises(md.InputError, match="ends inside an image"):
        ImageSet(cifar, True)
    batch.unlink()
    with pytest.raises(md.InputError, match="data_batch_1.bin is missing"):
        ImageSet(cifar, True)


@pytest.mark.parametrize("algorithm", ["dore", "nids"])
def test_a_network_learns_and_its_solution_scores_as_recorded(idx, algorithm):
    from mpidec.torch import assign, models

    result = md.run(data=idx, problem="mlp:epochs=8,decay_every=6", algorithm=algorithm, agents=2, batch=20)
    history = result.history
    assert history["epoch"].tolist() == list(range(9)) and history["learning_rate"][-3:] == pytest.approx(
        [0.1, 0.01, 0.01]
    )
    assign(model := models.mlp((1, 28, 28), 10), result.x)
    pixels, labels = images(200, (1, 28, 28), 1)
    guesses = model(torch.from_numpy(pixels) * (4 / 255) - 2).argmax(1).numpy()
    assert (
        history["test_accuracy"][-1] == pytest.approx((guesses == labels).mean()) and history["test_accuracy"][-1] > 0.9
    )


def test_resnet18_has_the_talks_size(cifar):
    assert len(md.run(data=cifar, problem="resnet18", algorithm="dore", rounds=1, batch=2).x) == 11_173_962


@pytest.mark.multirank
def test_a_users_module_with_dropout_and_batch_norm_resumes_on_other_ranks(idx):
    Path("mine.py").write_text(
        "from torch import nn\nclass Net(nn.Sequential):\n    def __init__(self):\n"
        "        super().__init__(nn.Flatten(), nn.Linear(784, 9), nn.BatchNorm1d(9), nn.Dropout(), nn.Linear(9, 10))\n"
    )
    job, one = (
        ["--data", idx, "--problem", "mine.Net:lr=0.05", "--algorithm", "dore", "--agents", 2, "--batch", 20],
        {"OMP_NUM_THREADS": "1"},
    )
    cli("run", *job, "--rounds", 12, "--out", "whole.h5", env=one)
    cli("run", *job, "--rounds", 7, "--out", "parts.h5", "-n", 3, env=one)
    cli("resume", "parts.h5", "--problem", "mine.Net:lr=0.05", "--rounds", 12, env=one)
    assert_same_run(md.load("parts.h5"), md.load("whole.h5"), traffic=False)


@pytest.mark.multirank
def test_the_optimizer_on_ranks():
    run_on_ranks(3, "optimizer")


@pytest.mark.multirank
@pytest.mark.parametrize("leaver", [0, 1])
def test_a_rank_that_leaves_its_loop_early_ends_the_job(leaver):
    script = """
        import sys, torch
        from mpidec.torch import DistributedOptimizer
        model = torch.nn.Linear(3, 1)
        optimizer = DistributedOptimizer(model, torch.optim.SGD, lr=0.1, out="run.h5")
        for step in range(9):
            if (step, optimizer.rank) == (5, int(sys.argv[1])):
                sys.exit(0)
            model(torch.ones(3)).backward()
            optimizer.step()
    """
    assert f"rank {leaver} left its loop after 5 rounds" in mpirun(2, script, leaver, code=None, timeout=60).err
    assert md.load("run.h5").status == "failed"


def test_a_parameter_that_falls_out_of_use_is_skipped_and_a_step_has_one_round():
    from mpidec.torch import DistributedOptimizer

    model = torch.nn.ParameterList([torch.ones(2), torch.ones(2)])
    with DistributedOptimizer(model, torch.optim.SGD, "dsgd", lr=0.25, momentum=0.9, out="run.h5") as optimizer:
        for used in (0, 1, 1):
            model.zero_grad()
            model[used].sum().backward()
            optimizer.synchronize()
            optimizer.step()
    assert model[0].tolist() == [0.75, 0.75] and md.load("run.h5").rounds == 3
