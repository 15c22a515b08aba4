import contextlib
import copy
import io
import os
import tracemalloc

import networkx as nx
import numpy as np
import pytest
import torch
from torch import nn

import mpidec as md
from mpidec.algorithms.master_worker.base import MasterWorker
from mpidec.torch import DistributedOptimizer, flat

pytestmark = pytest.mark.mpi


class Model(nn.Module):
    """It has a frozen layer, one that is never used, one that only rank 1 uses, and BatchNorm."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.first, self.norm, self.wide = nn.Linear(6, 400), nn.BatchNorm1d(400), nn.Linear(400, 400)
        self.frozen, self.unused, self.rare, self.last = (nn.Linear(400, 2) for _ in range(4))
        self.frozen.requires_grad_(False)
        self.double()

    def forward(self, x, rare):
        h = torch.tanh(self.wide(self.norm(self.first(x).relu())))
        return self.last(h) + self.frozen(h) + (self.rare(h) if rare else 0)


def loss_of(model, rank, k):
    x = torch.randn(16, 6, generator=torch.Generator().manual_seed(100 * k + rank), dtype=torch.float64)
    return (model(x, rank == 1) - x[:, :2]).square().mean()


def train(model, optimizer, rank, steps, no_sync=None, scheduler=None):
    for k in steps:
        (model if k % 2 else optimizer).zero_grad()
        if no_sync:
            with no_sync():
                loss_of(model, rank, 999 - k).backward()
        (loss := loss_of(model, rank, k)).backward()
        if no_sync:
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        if hasattr(optimizer, "log"):
            optimizer.log(loss)
        optimizer.step()
        if scheduler:
            scheduler.step()
    return loss.item()


def weights(model):
    return torch.cat([value.double().flatten() for value in model.state_dict().values()]).numpy()


def groups(model):
    return [{"params": [*model.first.parameters()], "lr": 0.003}, {"params": list(model.parameters())[2:]}]


@pytest.fixture(scope="module")
def gloo(tmp_path_factory):
    from mpi4py import MPI

    os.environ["GLOO_SOCKET_IFNAME"], world = "lo", MPI.COMM_WORLD
    store = world.bcast(str(tmp_path_factory.mktemp("gloo") / "store"))
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=world.rank, world_size=world.size)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize("master", ["dedicated", "sharded"])
@pytest.mark.parametrize(("kind", "options"), [(torch.optim.SGD, {"momentum": 0.9}), (torch.optim.AdamW, {})])
def test_without_compression_it_is_ddp(world, gloo, kind, options, master, accumulate):
    options = options | {"lr": 0.01, "weight_decay": 0.1}
    ours, theirs = Model(world.rank), Model(world.rank)
    ddp = nn.parallel.DistributedDataParallel(theirs, find_unused_parameters=True)
    with DistributedOptimizer(ours, kind, md.DSGD(master=master), params=groups(ours), **options) as optimizer:
        for model, chosen, owner in ((ours, optimizer, optimizer), (ddp, kind(groups(theirs), **options), ddp)):
            train(
                model,
                chosen,
                world.rank,
                range(5),
                accumulate and owner.no_sync,
                torch.optim.lr_scheduler.StepLR(chosen, 2),
            )
    np.testing.assert_allclose(weights(ours), world.bcast(weights(theirs)), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("name", ["dore", "dore:master=sharded", "qsgd", "double-squeeze:compressor=top-k", "ef21"])
def test_replicas_stay_identical_and_learn(world, name):
    model = Model(world.rank)
    with DistributedOptimizer(model, torch.optim.Adam, name, lr=1e-3, out="run.h5") as optimizer:
        first, last = (train(model, optimizer, world.rank, [0]), train(model, optimizer, world.rank, range(1, 30)))
        optimizer.log(test_accuracy=0.5)
    assert last < first / 2 and len(set(world.allgather(weights(model).tobytes()))) == 1
    result = md.load("run.h5")
    assert (result.status, result.rounds, result.history["test_accuracy"][-1]) == ("round-limit", 30, 0.5)
    assert result.history["objective"][1] == pytest.approx(np.mean(world.allgather(first)), rel=1e-6)
    np.testing.assert_array_equal(result.x, nn.utils.parameters_to_vector(flat.trainable(model)).detach())
    assert 0 < result.traffic["payload_bytes"].sum() == result.history["payload_bytes"][-1]


@pytest.mark.parametrize("name", ["dore:master=sharded,eta=0.3", "lead"])
def test_resuming_overlap_and_staging_change_no_bit(world, name, monkeypatch):
    def run(steps, saved=None, **options):
        model = Model(0 if saved is None else 5)
        with DistributedOptimizer(model, torch.optim.SGD, name, lr=0.01, momentum=0.9, **options) as optimizer:
            if saved:
                model_state, optimizer_state = torch.load(io.BytesIO(saved))
                model.load_state_dict(model_state)
                optimizer.load_state_dict(optimizer_state)
            train(model, optimizer, world.rank, steps)
            torch.save([model.state_dict(), optimizer.state_dict()], stream := io.BytesIO())
        return weights(model).tobytes(), stream.getvalue()

    unbroken = run(range(6))[0]
    assert run(range(3, 6), run(range(3))[1])[0] == unbroken
    assert run(range(6), overlap=False)[0] == unbroken
    monkeypatch.setattr(flat, "is_staged", lambda tensor: True)  # the path that CUDA tensors take
    assert run(range(6))[0] == unbroken


def test_rank_zeros_state_loads_everywhere(world):
    model = Model(0)
    with DistributedOptimizer(model, torch.optim.SGD, lr=0.01) as optimizer:
        train(model, optimizer, world.rank, range(3))
        with pytest.warns(UserWarning, match="memories restart") if world.rank == 0 else contextlib.nullcontext():
            optimizer.load_state_dict(world.bcast(copy.deepcopy(optimizer.state_dict())))
        assert not any(memory.any() for memory in optimizer.state_dict()["mpidec"]["memories"].values())


@pytest.mark.parametrize("name", ["dgd", "extra", "nids", "lead", "push-sum", "push-pull"])
def test_on_a_graph_it_follows_solve(world, name):
    centre = torch.arange(300.0, dtype=torch.float64) * world.rank
    model = nn.ParameterList([torch.zeros(300, dtype=torch.float64)])
    graph = nx.DiGraph([(0, 1), (1, 2), (2, 0), (0, 2)]) if "push" in name else md.graphs.path(world.size)
    with DistributedOptimizer(model, torch.optim.SGD, name, graph=graph, lr=0.3) as optimizer:
        for _ in range(12):
            optimizer.zero_grad()
            ((model[0] - centre).square().sum() / 2).backward()
            optimizer.step()
        rows = np.array(world.allgather(model[0].detach().numpy()))
        optimizer.average_model()
    f = md.Smooth(np.sum, lambda x: x - centre.numpy())
    expected = md.solve(
        lambda i: f, np.zeros(300), f"{name}:stepsize=0.3", graph=graph, rounds=12, reference=np.ones(300)
    )
    np.testing.assert_allclose(model[0].detach(), expected.x, atol=1e-9)
    assert np.sqrt(np.mean((rows - 1) ** 2)) == pytest.approx(expected.history["error"][-1])


class Decaying(MasterWorker):
    """Adds weight decay on the master, which needs the real x."""

    def serve(self, p, f, gamma):
        p.reply = p.x - gamma * (p.mean + 0.5 * p.x)
        p.down.start(p.reply)


@pytest.mark.parametrize("master", ["dedicated", "sharded"])
def test_a_users_method_sees_the_real_model(world, master):
    def run(method, **options):
        model = nn.Sequential(Model(0).first, nn.Linear(400, 400).double())
        with DistributedOptimizer(model, torch.optim.SGD, method, lr=0.1, **options) as optimizer:
            for _ in range(3):
                optimizer.zero_grad()
                model(torch.full((6,), 1.0 + world.rank, dtype=torch.float64)).square().mean().backward()
                optimizer.step()
        return weights(model)

    np.testing.assert_allclose(run(Decaying(master=master)), run("dsgd", weight_decay=0.5), atol=1e-14)


def test_a_users_method_with_a_round_of_its_own_is_refused():
    class Own(MasterWorker):
        def step(self, s, f, k):
            super().step(s, f, k)

    with pytest.raises(md.InputError, match="does its own round"):
        DistributedOptimizer(nn.Linear(2, 2), torch.optim.SGD, Own(), lr=0.1)


def test_views_overlap_and_memory(world):
    model = nn.Sequential(*(nn.Linear(1000, 1000) for _ in range(4)))
    DistributedOptimizer(nn.Linear(300, 300), torch.optim.SGD, lr=0.1).close()  # loads the kernels
    tracemalloc.start()
    with DistributedOptimizer(model, torch.optim.SGD, lr=0.1) as optimizer:
        sent = []
        model[0].weight.register_hook(lambda grad: sent.append(sum(lane.bytes for lane in optimizer._transport.lanes)))
        for _ in range(2):
            optimizer.zero_grad()
            model(torch.ones(2, 1000)).sum().backward()
            optimizer.step()
        copies = tracemalloc.get_traced_memory()[1] / (4 * 4_004_000)
        tracemalloc.stop()
        for tensors in (list(model.parameters()), [parameter.grad for parameter in model.parameters()]):
            assert np.diff([tensor.data_ptr() for tensor in tensors]).tolist() == [
                tensor.nbytes for tensor in tensors[:-1]
            ]
    assert sent[0] > 0
    assert copies < 2 + 3 + 3 / world.size  # the model and its gradient, three more, and the master's share


def test_nan_on_one_rank_raises_on_all_before_the_step(world):
    model = Model(0)
    with (
        pytest.raises(FloatingPointError, match="rank 1 met NaN"),
        DistributedOptimizer(model, torch.optim.SGD, lr=0.1, out="run.h5") as optimizer,
    ):
        (loss_of(model, world.rank, 0) * (np.nan if world.rank == 1 else 1)).backward()
        optimizer.step()
    world.Barrier()
    assert np.isfinite(weights(model)).all() and md.load("run.h5").status == "diverged"
