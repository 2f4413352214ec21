"""Run one loop on several ranks, and in one process that computes every rank's loss itself."""

import contextlib

import torch
import torch.distributed as dist
from torch import nn

import ringway

EXACT = ("none", "backward", "full")
WIDTH = 96  # In float64, enough for a few layers to fill several buckets.


def mlp(layers=6, width=WIDTH):
    hidden = [each for _ in range(layers) for each in (nn.Linear(width, width), nn.Tanh())]
    return nn.Sequential(*hidden)


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=0.01)


def batch(step, rank, dtype=torch.float64, width=WIDTH):
    generator = torch.Generator().manual_seed(1000 * step + rank)
    return torch.randn(4, width, generator=generator, dtype=dtype)


def squared(model, step, rank):
    return (model(batch(step, rank)) - batch(step + 1, rank)).square().mean()


class Run:
    """What a loop needs. `ranks` are those whose losses this process computes."""

    def __init__(self, model, optimizer, ranks, loss):
        self.model, self.optimizer, self.ranks, self._loss = model, optimizer, ranks, loss
        self.no_sync = getattr(model, "no_sync", contextlib.nullcontext)

    def loss(self, step):
        return sum(self._loss(self.model, step, rank) for rank in self.ranks) / len(self.ranks)

    def step(self, step):
        self.optimizer.zero_grad()
        self.loss(step).backward()
        self.optimizer.step()

    def steps(self, count, first=0):
        for step in range(first, first + count):
            self.step(step)


def built(make=mlp, optimize=sgd, seed=0, dtype=torch.float64):
    torch.manual_seed(seed)
    model = make().to(dtype)
    return model, optimize(model)


def together(make=mlp, optimize=sgd, loss=squared, dtype=torch.float64, **options):
    """Each rank starts from other weights, and must get rank 0's."""
    rank = dist.get_rank()
    model, optimizer = ringway.parallelize(*built(make, optimize, rank, dtype), **options)
    return Run(model, optimizer, [rank], loss)


def alone(make=mlp, optimize=sgd, loss=squared, dtype=torch.float64):
    return Run(*built(make, optimize, 0, dtype), range(dist.get_world_size()), loss)


def assert_same_on_all_ranks(tensors):
    for name, tensor in dict(tensors).items():
        first = tensor.detach().to_dense().contiguous().clone()
        dist.broadcast(first, 0)
        assert torch.equal(first, tensor.to_dense()), f"{name} differs from rank 0's"


def check(loop=lambda run: run.steps(6), *, modes=EXACT, tolerance=1e-11, **recipe):
    """On each rank: the loop returns and leaves what it does in one process, in every mode."""
    oracle = alone(**recipe)
    seen = loop(oracle)
    for overlap in modes:
        run = together(**recipe, overlap=overlap)
        close = {"rtol": tolerance, "atol": tolerance, "msg": f"{overlap}: {{}}".format}
        torch.testing.assert_close(loop(run), seen, **close)
        torch.testing.assert_close(run.model.state_dict(), oracle.model.state_dict(), **close)
        assert_same_on_all_ranks(run.model.state_dict())
