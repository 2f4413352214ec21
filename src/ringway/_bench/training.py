"""A rank's part in training a task to its target, under stock DDP on the default group."""

import math
import time
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ringway._bench.events import Event, Progress, Result
from ringway._bench.peers import transport_of
from ringway._bench.plan import Plan
from ringway._bench.records import Evaluation, Record, Status, Training
from ringway._bench.tasks import TASKS, Samples, Task

_SECONDS_BETWEEN_REPORTS = 0.25
_EVALUATION_BATCH = 500


def run(plan: Plan) -> Iterator[Event]:
    """Train until the target or the limit of epochs. Every rank sees the same qualities."""
    (backend,) = plan.backends
    task = TASKS[plan.benchmark]
    target = task.target if plan.target is None else plan.target
    epoch_limit = task.epochs if plan.epochs is None else plan.epochs

    samples, held_out = task.data(plan.data_dir)
    torch.manual_seed(plan.seed)
    shuffler = torch.Generator().manual_seed(plan.seed)
    model = task.model()
    replica = DistributedDataParallel(model)
    optimizer = task.optimizer(model, plan.workers)

    curve: list[Evaluation] = []
    status: Status = "missed"
    quality = None
    steps = 0
    reported = -math.inf
    dist.barrier()
    start = time.perf_counter()
    for epoch in range(1, epoch_limit + 1):
        batches = deal(len(samples.labels), task.batch, plan.workers, shuffler)[dist.get_rank()]
        for step, batch in enumerate(batches, 1):
            optimizer.zero_grad()
            task.loss(replica(samples.inputs[batch]), samples.labels[batch]).backward()
            optimizer.step()
            steps += 1

            last = step == len(batches)
            if last:
                quality = evaluate(task, model, held_out)
            seconds = time.perf_counter() - start
            if last or seconds - reported > _SECONDS_BETWEEN_REPORTS:
                reported = seconds
                yield Progress(
                    epoch=epoch,
                    step=step,
                    steps=len(batches),
                    seconds=seconds,
                    quality=quality,
                    target=target,
                )
        assert quality is not None
        curve.append(Evaluation(epoch=epoch, seconds=seconds, quality=quality))
        if quality >= target:
            status = "reached"
            break

    training = Training(
        target=target,
        epoch_limit=epoch_limit,
        batch=task.batch,
        learning_rate=optimizer.defaults["lr"],
        seed=plan.seed,
        steps=steps,
        curve=curve,
    )
    transport = transport_of(replica.process_group)
    record = Record.of(
        plan, backend, transport, status, seconds=seconds, quality=quality, training=training
    )
    yield Result(records=[record])


def deal(samples: int, batch: int, workers: int, shuffler: torch.Generator) -> Tensor:
    """An epoch's sample numbers, as [worker, step, batch]. The last step wraps round to fill up."""
    steps = math.ceil(samples / (batch * workers))
    order = torch.randperm(samples, generator=shuffler)
    filled = order[torch.arange(steps * workers * batch) % samples]
    return filled.view(steps, workers, batch).transpose(0, 1)


@torch.no_grad()
def evaluate(task: Task, model: nn.Module, held_out: Samples) -> float:
    """The mean score, with each sample scored once, by one rank. All ranks call this together."""
    ours = slice(dist.get_rank(), None, dist.get_world_size())
    inputs, labels = (tensor[ours].split(_EVALUATION_BATCH) for tensor in held_out)
    total = torch.zeros(1, dtype=torch.float64)
    model.eval()
    for some_inputs, their_labels in zip(inputs, labels, strict=True):
        total += task.score(model(some_inputs), their_labels).sum()
    model.train()
    dist.all_reduce(total)
    return total.item() / len(held_out.labels)
