"""A rank's part in training a task to its target, on the default group."""

import math
import time
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from ringway._bench import learners
from ringway._bench.events import Event, Progress, Result
from ringway._bench.peers import transport_of
from ringway._bench.plan import Plan, Way
from ringway._bench.records import Evaluation, Record, Split, Status, Training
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
    group = dist.group.WORLD
    assert group is not None
    learner = learners.make(plan.way or Way(), model, task.optimizer(model, plan.workers), group)
    per_epoch = math.ceil(len(samples.labels) / (task.batch * plan.workers))
    scheduler = LambdaLR(learner.optimizer, lambda step: task.rate(step % per_epoch, per_epoch))

    curve: list[Evaluation] = []
    status: Status = "missed"
    quality = None
    steps = 0
    reported = -math.inf
    dist.barrier()
    sent = learner.bytes_sent()
    start = time.perf_counter()
    for epoch in range(1, epoch_limit + 1):
        batches = deal(len(samples.labels), task.batch, plan.workers, shuffler)[dist.get_rank()]
        for step, batch in enumerate(batches, 1):
            learner.step(samples.inputs[batch], samples.labels[batch], task.loss)
            scheduler.step()
            steps += 1

            last = step == len(batches)
            if last:
                learner.finish()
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
        learning_rate=learner.optimizer.defaults["lr"],
        seed=plan.seed,
        steps=steps,
        curve=curve,
    )
    record = Record.of(
        plan,
        backend,
        transport_of(group),
        status,
        seconds=seconds,
        quality=quality,
        training=training,
        split=Split.mean(learner.splits()),
        bytes_sent=None if sent is None else ((learner.bytes_sent() or 0) - sent) // steps,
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
    for buffer in model.buffers():  # Or each rank would score a model of its own.
        dist.broadcast(buffer, 0)
    ours = slice(dist.get_rank(), None, dist.get_world_size())
    inputs, labels = (tensor[ours].split(_EVALUATION_BATCH) for tensor in held_out)
    total = torch.zeros(1, dtype=torch.float64)
    model.eval()
    for some_inputs, their_labels in zip(inputs, labels, strict=True):
        total += task.score(model(some_inputs), their_labels).sum()
    model.train()
    dist.all_reduce(total)
    return total.item() / len(held_out.labels)
