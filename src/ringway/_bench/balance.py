"""A rank's part in measuring what balancing gains when the last rank is three times as slow."""

import copy
import gc
import itertools
import statistics
import time
from collections.abc import Iterator

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from ringway._bench import estimates, heap, models, workloads
from ringway._bench.events import Event, Note, Result
from ringway._bench.peers import transport_of
from ringway._bench.plan import Plan
from ringway._bench.records import Balance, Record, Timing
from ringway._train.parallel.parallelize import parallelize
from ringway._train.sharding import Sharder

SLOWDOWN = 3.0
_SHORTEST_PAUSE = 0.005  # Seconds. Waking costs a little, which would add to the slowdown.
_SAMPLES = 10**12  # They are made up as they are needed, and none repeats.
_SETTLING_STEPS = 40
_CHECKED_STEPS = 2
_TIMED_STEPS = 4  # In a turn, after one that is not timed.
_FEWEST_ROUNDS = 3
_TOLERANCE = 0.02  # Of the length of a parameter's change.
_ROUNDING = torch.finfo(torch.float32).eps


class Brake:
    """Slows a rank as a slower processor would: after each piece of work, it sleeps in proportion.

    It knows nothing of batches, so a step's fixed costs are slowed too.
    """

    def __init__(self, slowdown: float) -> None:
        self._slowdown = slowdown
        self._owed = 0.0
        self.start()

    def start(self) -> None:
        """The time until now was spent waiting, which a slower processor does no slower."""
        self._since = time.perf_counter()

    def apply(self, *_: object) -> None:
        now = time.perf_counter()
        self._owed += (self._slowdown - 1) * (now - self._since)
        if self._owed >= _SHORTEST_PAUSE:
            time.sleep(self._owed)
        self.start()
        self._owed -= self._since - now


class Contender:
    """All ranks make each call together."""

    def __init__(self, plan: Plan, *, balanced: bool) -> None:
        self.balanced = balanced
        self.rounds: list[float] = []  # Seconds a step.
        self.work: list[float] = []  # This rank's seconds in each timed step, less its waits.
        self.splits: list[tuple[int, ...]] = []  # Of each step.
        self.wrong = 0
        self._sharder = Sharder(_SAMPLES, plan.batch, shuffle=False)
        self.network, optimizer = workloads.WORKLOADS[plan.model].start()
        self._model, self._optimizer = parallelize(
            self.network, optimizer, balance=self._sharder if balanced else None
        )
        self._batches = iter(self._sharder)
        self._brake = Brake(SLOWDOWN if dist.get_rank() == plan.workers - 1 else 1)
        for parameter in self.network.parameters():
            parameter.register_hook(self._brake.apply)

    def train(self, steps: int) -> None:
        for _ in range(steps):
            self._brake.start()
            self._optimizer.zero_grad()
            loss = _loss(self._model, next(self._batches))
            self._brake.apply()
            loss.backward()
            self._brake.start()
            self._optimizer.step()
            self._brake.apply()
            self.splits.append(self._sharder.batch_sizes)

    def take_turn(self) -> None:
        gc.disable()  # A collection would bill one contender for the garbage of both.
        self.train(1)
        began = time.perf_counter()
        self.train(_TIMED_STEPS)
        spans = _of_all(time.perf_counter() - began)
        gc.enable()
        self.rounds.append(statistics.fmean(spans) / _TIMED_STEPS)
        self.work += [step.data + step.compute for step in self._model.timings[-_TIMED_STEPS:]]

    def check(self) -> None:
        """Take some steps, and the same in plain PyTorch on the whole of each global batch."""
        before = copy.deepcopy(self.network)
        oracle, optimizer = copy.deepcopy((self.network, self._optimizer))
        size, done = self._sharder.global_batch_size, len(self.splits)
        for step in range(done, done + _CHECKED_STEPS):
            optimizer.zero_grad()
            _loss(oracle, range(step * size, (step + 1) * size)).backward()
            optimizer.step()
        self.train(_CHECKED_STEPS)
        wrong = workloads.count_unlike_rank_0(self.network)
        with torch.no_grad():
            networks = (self.network, before, oracle)
            for found, old, new in zip(*(each.parameters() for each in networks), strict=True):
                margin = _TOLERANCE * (new - old).norm() + _ROUNDING * new.norm()
                wrong += 0 if (found - new).norm() <= margin else found.numel()
        self.wrong += int(sum(_of_all(wrong)))


def run(plan: Plan) -> Iterator[Event]:
    heap.keep()
    even, balanced = field = [Contender(plan, balanced=each) for each in (False, True)]
    yield Note(text="letting the split settle")
    even.train(2)
    balanced.train(_SETTLING_STEPS)
    yield Note(text="timing")
    end, done = time.perf_counter() + plan.budget * len(field), 0
    while done < _FEWEST_ROUNDS or min(_of_all(end - time.perf_counter())) > 0:
        for contender in reversed(field) if done % 2 else field:
            contender.take_turn()
        done += 1
    for contender in field:
        contender.check()
    *others, slow = _of_all(statistics.median(even.work))
    slowdown = slow / statistics.fmean(others)
    yield Result(records=[_record(plan, each, even, slowdown) for each in field])


def _loss(model: nn.Module, samples: "list[int] | range") -> Tensor:
    draws = [np.random.default_rng(each) for each in samples]
    rows = [each.integers(models.VOCABULARY, size=models.SEQUENCE + 1) for each in draws]
    tokens = torch.from_numpy(np.stack(rows))
    return workloads.loss(model(tokens[:, :-1]), tokens[:, 1:].flatten())


def _of_all(value: float) -> list[float]:
    values = torch.zeros(dist.get_world_size(), dtype=torch.float64)
    values[dist.get_rank()] = value
    dist.all_reduce(values)
    return values.tolist()


def _record(plan: Plan, contender: Contender, even: Contender, slowdown: float) -> Record:
    steps, wrong = contender.rounds, contender.wrong
    seconds = float(estimates.typical(np.array(steps)))
    return Record.of(
        plan,
        "ringway",
        transport_of(dist.distributed_c10d._get_default_group()),
        "failed" if wrong else "reached",
        error=f"wrong weights: {wrong}" if wrong else None,
        seconds=seconds,
        timing=Timing(rounds=steps, mean=statistics.fmean(steps), calls=_TIMED_STEPS, wrong=wrong),
        balance=Balance(
            balanced=contender.balanced,
            model=plan.model,
            simulated_slowdown=SLOWDOWN,
            measured_slowdown=slowdown,
            batch_sizes=list(contender.splits[-1]),
            changes=sum(a != b for a, b in itertools.pairwise(contender.splits)),
            throughput=plan.batch * plan.workers / seconds,
            speedup=estimates.ratio(even.rounds, steps) if contender.balanced else None,
        ),
    )
