"""The codecs under stock DDP."""

import copy
import os
import pickle
import signal
import threading

import pytest
import torch
import torch.distributed as dist
from support.ranks import Died, Ranks
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import ringway
from ringway._core.errors import UsageError
from ringway._train.codecs.hook import compression_hook


def network():
    torch.manual_seed(0)
    layers = [nn.Linear(48, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 40)]
    return nn.Sequential(*layers)


def hooked(method, model=None, group=None, **options):
    """Its first step has one bucket, and later ones have several."""
    model = network() if model is None else model
    ddp = DistributedDataParallel(model, process_group=group, bucket_cap_mb=0.008, **options)
    state, hook = compression_hook(method, group)
    ddp.register_comm_hook(state, hook)
    return ddp, state


def inputs(rank, step, shape=(16, 48)):
    return torch.randn(shape, generator=torch.Generator().manual_seed(100 * step + rank))


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    grads = [p.grad for p in model.parameters() if p.grad is not None]
    return torch.cat([grad.to_dense().flatten() for grad in grads])


def exact(model, loss):
    flat = gradients(model, loss)
    dist.all_reduce(flat)
    return flat / dist.get_world_size()


def miss(found, expected):
    return float((found - expected).norm() / expected.norm())


def train(ddp, optimizer, rank, steps):
    for step in steps:
        optimizer.zero_grad()
        x = inputs(rank, step)
        (loss := (ddp(x) - x[:, :40] / 2).square().mean()).backward()
        optimizer.step()
    return loss.item(), torch.cat([p.detach().flatten() for p in ddp.parameters()])


def all_equal(tensors):
    return all(torch.equal(each, tensors[0]) for each in tensors)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["ringway", "gloo"])
def test_a_model_learns_as_without_compression(shared, backend, method):
    def body(rank):
        losses = []
        for ddp in (DistributedDataParallel(network()), hooked(method)[0]):
            optimizer = torch.optim.SGD(ddp.parameters(), lr=1.0)
            loss, weights = train(ddp, optimizer, rank, range(30))
            losses.append(loss)
        assert losses[1] < min(0.2, 1.1 * losses[0]) and losses[1] != losses[0]
        return weights

    assert all_equal(shared(3, backend).run(body))


@pytest.mark.parametrize("backend", ["ringway", "gloo"])
@pytest.mark.parametrize("views", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_feedback_survives_the_rebuilding_of_buckets(shared, backend, views, remembering):
    def body(rank):
        (ddp, state), plain = hooked(remembering, gradient_as_bucket_view=views), network()
        arrived = meant = 0
        for step in range(3):
            arrived += gradients(ddp, ddp(inputs(rank, step)).square().mean())
            meant += exact(plain, plain(inputs(rank, step)).square().mean())
        assert ddp._has_rebuilt_buckets and miss(arrived, meant) > 0.05
        held = state.state_dict()["codec"]["residuals"]
        owed = [
            held.get(f"{5 - i} {list(p.shape)}", torch.zeros(p.numel()))
            for i, p in enumerate(ddp.parameters())
        ]
        dist.all_reduce(owed := torch.cat(owed))
        assert miss(arrived + owed / 3, meant) < 1e-4

    shared(3, backend).run(body)


def test_the_script_s_group_counts_the_bytes(trio):
    def body(rank):
        sent = []
        for method in ("none", "int8"):
            ddp, _ = hooked(method)
            for step in range(3):
                start = dist.group.WORLD.bytes_sent
                ddp(inputs(rank, step)).sum().backward()
            sent.append(dist.group.WORLD.bytes_sent - start)
        assert 2 < sent[0] / sent[1] < 5

    trio.run(body)


class Branches(nn.Module):
    def __init__(self, sparse):
        super().__init__()
        torch.manual_seed(0)
        self.table = nn.Embedding(20, 48, sparse=sparse)
        self.branches = nn.ModuleList(nn.Linear(48, 48) for _ in range(4))

    def forward(self, rows, branch):
        return self.branches[branch](self.table(rows)).square().mean()


@pytest.mark.parametrize("backend", ["ringway", "gloo"])
@pytest.mark.parametrize("sparse", [False, True])
def test_unused_parameters_and_sparse_buckets(shared, backend, sparse):
    def body(rank):
        ddp, _ = hooked("int8", Branches(sparse), find_unused_parameters=True)
        stock = DistributedDataParallel(Branches(sparse), find_unused_parameters=True)
        for step in range(3):
            rows = torch.tensor([rank, 7, 10 + step])
            found, expected = (gradients(m, m(rows, (rank + step) % 3)) for m in (ddp, stock))
            assert 0 < miss(found, expected) < 0.02
            assert ddp.module.branches[3].weight.grad is None
            assert ddp.module.table.weight.grad.is_sparse == sparse
        return found

    assert all_equal(shared(3, backend).run(body))


class Odd(nn.Module):
    """Each gradient is of rank 1, but only in its true shape."""

    def __init__(self):
        super().__init__()
        self.last = nn.Parameter(torch.zeros(30, 5, 3, 3).to(memory_format=torch.channels_last))
        self.turned = nn.Parameter(torch.zeros(35, 47).T)
        self.wide = nn.Parameter(torch.zeros(30, 41, dtype=torch.float64))
        self.complex = nn.Parameter(torch.zeros(30, 41, dtype=torch.complex64))

    def forward(self):
        def pattern(p):
            return (inputs(0, 0, (len(p), 1)) * inputs(0, 1, (1, p[0].numel()))).view(p.shape)

        return sum((p * pattern(p)).sum().real for p in self.parameters())


def test_strides_and_dtypes(trio):
    def body(rank):
        (ddp, state), plain = hooked("powersgd:1", Odd()), Odd()
        for _ in range(2):
            assert miss(gradients(ddp, ddp()), gradients(plain, plain())) < 1e-4
        assert len(state.state_dict()["codec"]["guesses"]) == 4

    trio.run(body)


def test_backward_goes_on_while_a_bucket_travels(shared):
    """Rank 1 sends nothing until rank 0's backward has reached the inputs."""

    def body(rank):
        ddp, _ = hooked("sign")
        for step in range(3):
            loss = ddp(x := inputs(rank, step).requires_grad_()).sum()
            if step == 2 and rank == 0:
                x.register_hook(lambda _: dist.send(torch.zeros(1), 1))
            elif step == 2:
                dist.recv(torch.zeros(1), 0)
            loss.backward()

    shared(2).run(body, seconds=20)


def test_the_script_may_use_its_group_during_backward(trio):
    def body(rank):
        ddp, _ = hooked("topk")
        ddp.module[2].weight.register_hook(lambda _: dist.all_reduce(torch.ones(5)))
        optimizer = torch.optim.SGD(ddp.parameters(), lr=0.1)
        return train(ddp, optimizer, rank, range(10))[1]

    assert all_equal(trio.run(body))


def test_uneven_inputs_and_a_static_graph(trio):
    def body(rank):
        ddp, _ = hooked("sign")
        with ddp.join():
            train(ddp, torch.optim.SGD(ddp.parameters(), lr=0.1), rank, range(2 + rank))
        static, _ = hooked("sign", ddp.module, static_graph=True)
        del ddp
        return train(static, torch.optim.SGD(static.parameters(), lr=0.1), rank, range(3))[1]

    assert all_equal(trio.run(body))


def test_groups_of_some_ranks(trio):
    def body(rank):
        groups = dist.new_group([0, 2]), dist.new_group([1])
        ddp, _ = hooked("int8", group=groups[rank % 2])
        plain = network()
        own = [gradients(plain, plain(inputs(each, 0)).sum()) for each in range(rank % 2, 3, 2)]
        assert miss(gradients(ddp, ddp(inputs(rank, 0)).sum()), sum(own) / len(own)) < 0.02

    trio.run(body)


@pytest.mark.slow
def test_grad_scaler_skips_the_same_steps_on_all_ranks(trio, method):
    def body(rank):
        ddp, _ = hooked(method)
        optimizer = torch.optim.SGD(ddp.parameters(), lr=0.1)
        scaler = torch.amp.GradScaler("cpu", init_scale=1024)
        for step in range(4):
            spoilt = ddp.module[0].weight.register_hook(
                lambda grad, step=step: grad / 0 if (step, rank) == (1, 2) else grad
            )
            optimizer.zero_grad()
            scaler.scale(ddp(inputs(rank, step)).square().mean()).backward()
            scaler.step(optimizer)
            scaler.update()
            spoilt.remove()
        assert scaler.get_scale() == 512
        return torch.cat([p.detach().flatten() for p in ddp.parameters()])

    assert all_equal(trio.run(body))


def job(rank, method, folder, stop):
    ddp, _ = hooked(method)
    optimizer = torch.optim.SGD(ddp.parameters(), lr=0.5, momentum=0.5)
    checkpointer = ringway.Checkpointer(folder, model=ddp, optimizer=optimizer)
    _, weights = train(ddp, optimizer, rank, range(checkpointer.resume(), stop))
    checkpointer.save(stop)
    return weights


@pytest.mark.parametrize(
    "method",
    [
        "topk:0.1",
        pytest.param("sign", marks=pytest.mark.slow),
        pytest.param("powersgd", marks=pytest.mark.slow),
    ],
)
def test_a_checkpointer_resumes_to_the_same_bits(trio, method, tmp_path):
    whole = trio.run(job, method, tmp_path / "whole", 5)
    for stop in (1, 3, 5):
        pieces = trio.run(job, method, tmp_path / "pieces", stop)
    assert all_equal(whole + pieces)


def test_a_job_may_resume_with_other_ranks_or_another_hook(shared, tmp_path):
    def without(rank):
        with pytest.warns(RuntimeWarning, match="register it before resume"):
            ringway.Checkpointer(tmp_path, model=DistributedDataParallel(network())).resume()

    for stop, (size, method) in enumerate(
        [(2, None), (2, "powersgd"), (3, "powersgd"), (3, "sign")]
    ):
        assert all_equal(shared(size).run(job, method, tmp_path, stop + 1))
    shared(3).run(without)


@pytest.mark.parametrize("backend", ["ringway", pytest.param("gloo", marks=pytest.mark.slow)])
@pytest.mark.parametrize("static", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_lost_rank_is_an_error_in_backward(backend, static):
    def body(rank):
        ddp, _ = hooked("sign", static_graph=static)
        for step in range(3):
            loss = ddp(inputs(rank, step)).sum()
            if rank == 1 and step == (0 if static else 2):
                os.kill(os.getpid(), signal.SIGKILL)
            loss.backward()

    with Ranks(2).join(backend) as ranks:
        error, dead = ranks.attempt(body)
    assert isinstance(dead, Died)
    assert isinstance(
        error, ringway.JobError if (backend, static) == ("ringway", False) else RuntimeError
    )


@pytest.mark.slow
def test_ctrl_c_ends_a_wait_for_another_rank():
    def body(rank):
        ddp, _ = hooked("int8")
        loss = ddp(inputs(rank, 0)).sum()
        if rank == 0:
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            loss.backward()

    with Ranks(2).join() as ranks:
        assert isinstance(ranks.attempt(body)[0], KeyboardInterrupt)


def test_mistakes_are_named():
    with pytest.raises(UsageError, match=r"compression must be one of .* not 'int4'"):
        compression_hook("int4")
    with pytest.raises(UsageError, match="process_group must be a process group"):
        compression_hook("int8", "gloo")
    for duplicate in (pickle.dumps, copy.deepcopy):
        with pytest.raises(UsageError, match="cannot be pickled"):
            duplicate(compression_hook("int8")[0])
