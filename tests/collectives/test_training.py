"""PyTorch's own parallel training, on this backend and on Gloo."""

import contextlib

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from support.values import same
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel


class Net(nn.Module):
    def __init__(self, sparse=False):
        super().__init__()
        self.embedding = nn.Embedding(20, 64, sparse=sparse)
        self.body = nn.Sequential(nn.Linear(64, 300), nn.BatchNorm1d(300), nn.Tanh())
        self.extra = nn.Linear(300, 300)
        self.head = nn.Linear(300, 4)

    def forward(self, words, skip=False):
        hidden = self.body(self.embedding(words))
        return self.head(hidden if skip else self.extra(hidden)).square().mean()


def train(rank, group, feature):
    torch.manual_seed(rank)  # DDP must hand out rank 0's weights.
    model = DistributedDataParallel(
        Net(sparse=feature == "sparse"),
        process_group=group,
        bucket_cap_mb=0.05 if feature != "powersgd" else 25,
        find_unused_parameters=feature == "unused",
        static_graph=feature == "static",
        gradient_as_bucket_view=feature == "views",
    )
    if feature == "powersgd":
        state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2)
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    elif feature.endswith("hook"):
        model.register_comm_hook(group, getattr(default_hooks, feature))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    with model.join() if feature == "join" else contextlib.nullcontext():
        for step in range(4 + 2 * rank * (feature == "join")):
            if feature == "no_sync":
                with model.no_sync():
                    model(torch.randint(20, (8,))).backward()
            model(torch.randint(20, (8,)), feature == "unused" and step > rank).backward()
            optimizer.step()
            optimizer.zero_grad()
    return model.state_dict()


@pytest.mark.parametrize(
    "feature",
    [
        *("plain", "unused", "no_sync", "join", "static", "views", "sparse"),
        *("allreduce_hook", "fp16_compress_hook", "powersgd"),
    ],
)
def test_ddp_gives_the_same_weights_as_on_gloo(pair, feature):
    def check(rank):
        gloo = dist.new_group(backend="gloo")
        before = dist.group.WORLD.bytes_sent
        same(train(rank, dist.group.WORLD, feature), train(rank, gloo, feature))
        assert dist.group.WORLD.bytes_sent - before > 500_000
        dist.destroy_process_group(gloo)

    pair.run(check)


def test_collectives_from_a_hooks_callbacks_keep_their_order_over_many_buckets(native):
    def check(rank):
        torch.manual_seed(rank)
        layers = nn.Sequential(*[nn.Linear(128, 128) for _ in range(8)])
        model = DistributedDataParallel(layers, bucket_cap_mb=0.05)
        state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        for _ in range(30):
            model.zero_grad()
            model(torch.randn(4 + 200 * rank, 128)).sum().backward()
        return layers[0].weight.grad

    first, *others = native.run(check)
    assert first.abs().sum() > 0 and all(torch.equal(first, other) for other in others)


def test_backward_does_not_wait_for_one_hook_before_it_calls_the_next(pair):
    def check(rank):
        layers = nn.Sequential(*[nn.Linear(128, 128) for _ in range(4)])
        model = DistributedDataParallel(layers, bucket_cap_mb=0.05)
        model.register_comm_hook(None, default_hooks.allreduce_hook)
        for _ in range(2):  # The buckets are final after the first step.
            model(torch.ones(128)).sum().backward()
        loss = model(torch.ones(128)).sum()
        if rank == 0:  # Rank 1 starts only once rank 0's backward has reached the first layer.
            layers[0].weight.register_hook(lambda _: dist.send(torch.ones(1), 1))
        else:
            dist.recv(torch.zeros(1), 0)
        loss.backward()
        return layers[0].weight.grad

    assert torch.equal(*pair.run(check, seconds=20))


def sharded(mesh):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(9, 33), nn.Tanh(), nn.Linear(33, 5))
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    return model


def fit(rank, model):
    torch.manual_seed(rank)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(3):
        model(torch.randn(6, 9)).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        optimizer.zero_grad()
    return [parameter.full_tensor() for parameter in model.parameters()]


def test_fsdp2_agrees_with_gloo(native):
    def check(rank):
        gloo = DeviceMesh.from_group(dist.new_group(backend="gloo"), "cpu")
        ours = init_device_mesh("cpu", (dist.get_world_size(),))
        torch.testing.assert_close(fit(rank, sharded(ours)), fit(rank, sharded(gloo)))

    native.run(check)


def test_a_two_dimensional_mesh(shared):
    def check(rank):
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
        assert mesh.get_group("shard").name() == "ringway"
        flat = init_device_mesh("cpu", (4,))
        torch.testing.assert_close(fit(rank, sharded(mesh)), fit(rank, sharded(flat)))
        whole = torch.arange(35.0).view(5, 7)
        spread = distribute_tensor(whole, mesh, [Shard(0), Shard(1)])
        same(spread.redistribute(mesh, [Shard(1), Replicate()]).full_tensor(), whole)

    shared("shm-4").run(check)


def test_a_distributed_checkpoint_saved_here_loads_on_gloo(native, tmp_path):
    def check(rank):
        model = sharded(init_device_mesh("cpu", (dist.get_world_size(),)))
        weights = fit(rank, model)
        checkpoint.save(model.state_dict(), checkpoint_id=tmp_path / "now")
        checkpoint.async_save(model.state_dict(), checkpoint_id=tmp_path / "later").result()
        for name, group in (("now", dist.new_group(backend="gloo")), ("later", dist.group.WORLD)):
            fresh = sharded(DeviceMesh.from_group(group, "cpu"))
            checkpoint.load(fresh.state_dict(), checkpoint_id=tmp_path / name, process_group=group)
            same([parameter.full_tensor() for parameter in fresh.parameters()], weights)

    native.run(check)
