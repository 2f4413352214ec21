"""A rank's part in comparing the time of a stock DDP step across backends."""

import copy
from collections.abc import Iterator
from itertools import cycle

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ringway._bench.events import Event, Result
from ringway._bench.models import MNIST_WIDTHS, mlp
from ringway._bench.peers import TorchPeer
from ringway._bench.plan import Plan
from ringway._bench.rounds import Trial, compare
from ringway._bench.workloads import Samples

_BATCH = 32
_DISTINCT_BATCHES = 16
_LEARNING_RATE = 1e-3


def run(plan: Plan) -> Iterator[Event]:
    trials = []
    for backend in plan.backends:
        peer = TorchPeer(backend)
        replica = Replica(peer.group)
        trials.append(Trial(backend, peer.transport, replica.step, peer.barrier, replica.check))
    yield Result(records=compare(plan, trials))


class Replica:
    """The model, its optimizer and made-up batches, on one group."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        torch.manual_seed(0)
        self._model = mlp(MNIST_WIDTHS)
        self._reference = copy.deepcopy(self._model)
        self._ddp = DistributedDataParallel(self._model, process_group=group)
        self._optimizer = torch.optim.SGD(self._model.parameters(), lr=_LEARNING_RATE)
        self._rank, self._workers = dist.get_rank(), dist.get_world_size()
        first = self._rank * _DISTINCT_BATCHES
        self._batches = cycle([_batch(first + number) for number in range(_DISTINCT_BATCHES)])

    def step(self) -> None:
        self._optimizer.zero_grad()
        _loss(self._ddp, next(self._batches)).backward()
        self._optimizer.step()

    def check(self) -> int:
        """Count the elements of DDP's gradients that differ from the mean worked out alone."""
        self._reference.load_state_dict(self._model.state_dict())
        self._reference.zero_grad()
        for rank in range(self._workers):
            (_loss(self._reference, _batch(rank)) / self._workers).backward()
        self._optimizer.zero_grad()
        _loss(self._ddp, _batch(self._rank)).backward()
        close = torch.isclose(_gradient(self._model), _gradient(self._reference), 1e-4, 1e-6)
        return int((~close).count_nonzero())


def _batch(seed: int) -> Samples:
    generator = torch.Generator().manual_seed(seed)
    return Samples(
        torch.rand(_BATCH, MNIST_WIDTHS[0], generator=generator),
        torch.randint(MNIST_WIDTHS[-1], (_BATCH,), generator=generator),
    )


def _loss(model: nn.Module, batch: Samples) -> Tensor:
    return nn.functional.cross_entropy(model(batch.inputs), batch.labels)


def _gradient(model: nn.Module) -> Tensor:
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])
