"""A rank's part in measuring what each way to exchange gradients adds to a step.

The default group is Gloo's and carries only the figures. Each contender has a group of its own.
"""

import gc
import math
import statistics
import time
from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.distributed as dist

from ringway._bench import catalog, estimates, heap, learners, workloads
from ringway._bench.events import Event, Note, Result
from ringway._bench.peers import transport_of
from ringway._bench.plan import Plan, Way
from ringway._bench.records import Contest, Record, Split, Timing

_CHECKED_STEPS = 3  # Also the warm-up: DDP regroups its buckets in its second step.
_WEIGHED_STEPS = 3
_TIMED_STEPS = 2  # In a turn. Few, so that a round is over before the machine's speed changes.
_FEWEST_ROUNDS = 3
_FINALISTS = 3


class Contender:
    """All ranks make each call together, and get the same answers."""

    def __init__(self, plan: Plan, way: Way) -> None:
        self.way = way
        self.backend = "gloo" if way.overlap in catalog.ON_GLOO else "ringway"
        self.rounds: list[float] = []  # Seconds a step.
        self.splits: list[Split] = []
        self.wrong = 0
        self.memory: int | None = None
        self.bytes_sent: int | None = None
        workload = workloads.WORKLOADS[plan.model]
        self._batches = workload.batches(plan.batch)
        self.learner = learners.make(way, *workload.start(), dist.new_group(backend=self.backend))

    def train(self, steps: int) -> list[float]:
        """Return the time at which each step ended on this rank."""
        ends = []
        for _ in range(steps):
            self.learner.step(*next(self._batches), workloads.loss)
            ends.append(time.perf_counter())
        self.learner.finish()
        return ends

    def take_turn(self) -> None:
        """Time steps in the middle of a run.

        So as much pending work enters the timed span as leaves it, and ranks that run ahead take
        the cores at both of its ends. Stale gradients need a step more to fill their pipeline.
        """
        lead = 2 if self.way.overlap == "stale" else 1
        steps, sent = lead + _TIMED_STEPS + 1, getattr(self.learner.group, "bytes_sent", None)
        gc.disable()  # A collection would bill one contender for the garbage of all.
        dist.barrier()
        ends = self.train(steps)
        gc.enable()
        span = _over_ranks(ends[-2] - ends[lead - 1], dist.ReduceOp.SUM) / dist.get_world_size()
        self.rounds.append(span / _TIMED_STEPS)
        self.splits += self.learner.splits()[-_TIMED_STEPS - 1 : -1]
        if sent is not None:
            self.bytes_sent = (getattr(self.learner.group, "bytes_sent", 0) - sent) // steps


def run(plan: Plan) -> Iterator[Event]:
    heap.keep()
    workload = workloads.WORKLOADS[plan.model]
    oracles = {
        stale: workloads.Oracle(workload, plan.batch, _CHECKED_STEPS, stale=stale)
        for stale in sorted({name == "stale" for name in plan.contenders})
    }
    ways = {name: Way(overlap=name) for name in plan.contenders}
    if catalog.TUNED_DDP in ways:
        if len(plan.buckets) > 1:
            yield Note(text="tuning DDP")
        ways[catalog.TUNED_DDP] = _tune(plan)

    yield Note(text="checking and weighing")
    contenders = [_enter(plan, way, oracles[name == "stale"]) for name, way in ways.items()]
    for number in _race(contenders, plan.budget):
        if number > _FEWEST_ROUNDS and number.bit_count() == 1:
            yield Note(text=f"{number} rounds done")
    for contender in contenders[1:]:  # The floor's ranks go their own ways.
        contender.wrong += workloads.count_unlike_rank_0(contender.learner.model)
        contender.wrong = int(_over_ranks(contender.wrong, dist.ReduceOp.SUM))
    rounds = {contender.way.overlap: contender.rounds for contender in contenders}
    yield Result(records=[_record(plan, contender, rounds) for contender in contenders])


def _enter(plan: Plan, way: Way, oracle: workloads.Oracle) -> Contender:
    """Build a contender, check it, and find the most memory that it holds."""
    before = heap.settled()
    contender = Contender(plan, way)
    contender.train(_CHECKED_STEPS)
    if way.overlap != catalog.FLOOR:
        contender.wrong = oracle.count_wrong(contender.learner.model)
    if before is not None:
        gc.collect()
        peak = heap.peak(lambda: contender.train(_WEIGHED_STEPS))
        contender.memory = int(_over_ranks(peak - before, dist.ReduceOp.MAX))
    return contender


def _tune(plan: Plan) -> Way:
    """A heat of all bucket sizes, then a final that also tries the winner without views."""

    def ranked(field: list[Contender], seconds: float) -> list[Contender]:
        for contender in field:
            contender.rounds.clear()
        for _ in _race(field, seconds, fewest=2):
            pass
        times = np.array([contender.rounds for contender in field])
        return [field[place] for place in estimates.typical(times / times.mean(axis=0)).argsort()]

    def warmed(way: Way) -> Contender:
        contender = Contender(plan, way)
        contender.train(2)
        return contender

    ways = [Way(overlap=catalog.TUNED_DDP, bucket=size, bucket_view=True) for size in plan.buckets]
    if len(ways) == 1:
        return ways[0]
    final = ranked([warmed(way) for way in ways], plan.budget / 2)[:_FINALISTS]
    copying = warmed(final[0].way.model_copy(update={"bucket_view": False}))
    order = ranked([*final, copying], plan.budget * 3 / 4)
    best = next(contender for contender in order if contender is not copying)
    # Views save a copy, so it takes more than a lucky round to give them up.
    lead = estimates.overhead(best.rounds, copying.rounds)
    return copying.way if lead.value > lead.margin else best.way


def _race(field: Sequence[Contender], budget: float, fewest: int = _FEWEST_ROUNDS) -> Iterator[int]:
    """Run rounds for `budget` seconds a contender, and yield how many are done."""
    end, done = time.perf_counter() + budget * len(field), 0
    while done < fewest or _over_ranks(end - time.perf_counter(), dist.ReduceOp.MIN) > 0:
        # Each goes first in turn, and odd rounds run backwards, so that drift favours none.
        order = [field[(done // 2 + place) % len(field)] for place in range(len(field))]
        for contender in reversed(order) if done % 2 else order:
            contender.take_turn()
        done += 1
        yield done


def _over_ranks(value: float, operator: dist.ReduceOp.RedOpType) -> float:
    result = torch.tensor(value, dtype=torch.float64)
    dist.all_reduce(result, operator)
    return result.item()


def _record(plan: Plan, contender: Contender, rounds: dict[str, list[float]]) -> Record:
    way, steps, floor = contender.way, contender.rounds, rounds[catalog.FLOOR]
    seconds = {name: float(estimates.typical(np.array(its))) for name, its in rounds.items()}
    contest = Contest(
        model=plan.model,
        batch=plan.batch,
        bucket=way.bucket,
        bucket_view=way.bucket_view,
        memory=contender.memory,
    )
    if way.overlap != catalog.FLOOR:
        contest.overhead = estimates.overhead(steps, floor)
        if catalog.FLAT in rounds and way.overlap != catalog.FLAT:
            contest.removed = estimates.removed(steps, floor, rounds[catalog.FLAT])
    best = min(catalog.DDP, catalog.TUNED_DDP, key=lambda name: seconds.get(name, math.inf))
    if best in rounds:
        contest.of_best_ddp = estimates.ratio(steps, rounds[best])
    return Record.of(
        plan.model_copy(update={"way": way}),
        contender.backend,
        transport_of(contender.learner.group),
        "failed" if contender.wrong else "reached",
        error=f"wrong weights: {contender.wrong}" if contender.wrong else None,
        seconds=seconds[way.overlap],
        timing=Timing(
            rounds=steps, mean=statistics.fmean(steps), calls=_TIMED_STEPS, wrong=contender.wrong
        ),
        split=Split.mean(contender.splits),
        bytes_sent=contender.bytes_sent,
        contest=contest,
    )
