"""Time several backends in turn, round after round, so that noise falls on all of them alike.

The default group is Gloo's and carries only the figures. Its ranks sleep while they wait.
"""

import gc
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import torch
import torch.distributed as dist

from ringway._bench import catalog
from ringway._bench.plan import Plan
from ringway._bench.records import Record, Timing

_MOST_ROUNDS = 21
_FEWEST_ROUNDS = 5
_MOST_CALLS = 2**20  # In a turn.


@dataclass(frozen=True)
class Trial:
    """One backend's way to do the work that is compared. All ranks make each call together."""

    backend: str
    transport: str
    call: Callable[[], object]
    # The backend's own barrier. It starts the ranks together, and after a turn it lets a
    # backend that makes progress only inside its calls, as MPI does, finish sending.
    align: Callable[[], object]
    # Does the work once on known values, counts this rank's wrong elements, and leaves `call`
    # fit to be repeated without end.
    check: Callable[[], int]


class _Turn(NamedTuple):
    """Seconds a call. A call takes as long as it does on the rank where it is slowest."""

    median: float
    mean: float


def compare(plan: Plan, trials: list[Trial]) -> list[Record]:
    """Check, warm up, time and check again. Every rank gets the same records."""
    wrong_before = [_count_wrong(trial) for trial in trials]
    length = plan.budget / _MOST_ROUNDS
    estimates = [_warm_up(trial, length) for trial in trials]
    calls = [min(math.ceil(length / estimate), _MOST_CALLS) for estimate in estimates]
    rounds = min(max(int(plan.budget / max(estimates)), _FEWEST_ROUNDS), _MOST_ROUNDS)

    turns: list[list[_Turn]] = [[] for _ in trials]
    for number in range(rounds):
        for place in range(len(trials)):
            which = (number + place) % len(trials)  # Each round, another backend goes first.
            turns[which].append(_take_turn(trials[which], calls[which]))

    # Data that flows one way lets calls overlap, and then the length of one says nothing.
    overlap = plan.benchmark in catalog.ROOTED
    timings = {
        trial.backend: Timing(
            rounds=[turn.mean if overlap else turn.median for turn in its_turns],
            mean=statistics.fmean(turn.mean for turn in its_turns),
            calls=its_calls,
            wrong=wrong + _count_wrong(trial),
        )
        for trial, its_turns, its_calls, wrong in zip(
            trials, turns, calls, wrong_before, strict=True
        )
    }
    return [_record(plan, trial, timings) for trial in trials]


def _record(plan: Plan, trial: Trial, timings: dict[str, Timing]) -> Record:
    medians = {backend: statistics.median(timing.rounds) for backend, timing in timings.items()}
    seconds = medians.pop(trial.backend)
    timing = timings[trial.backend]
    timing.speedup = {backend: theirs / seconds for backend, theirs in medians.items()}
    return Record.of(
        plan,
        trial.backend,
        trial.transport,
        "failed" if timing.wrong else "reached",
        seconds=seconds,
        timing=timing,
        error=f"wrong elements: {timing.wrong}" if timing.wrong else None,
    )


def _warm_up(trial: Trial, seconds: float) -> float:
    """Call for about so long, and return the seconds that one call took."""
    calls = 1
    while (mean := _take_turn(trial, calls).mean) * calls < seconds and calls < _MOST_CALLS:
        calls *= 4
    return mean


def _take_turn(trial: Trial, calls: int) -> _Turn:
    """Make calls with no gap between them."""
    call, clock = trial.call, time.perf_counter_ns
    gc.disable()  # A collection would bill one backend for the garbage of all.
    trial.align()
    ticks = [clock()]
    for _ in repeat(None, calls):
        call()
        ticks.append(clock())
    trial.align()
    gc.enable()

    spans = torch.tensor(ticks).diff()
    slowest = torch.cat([spans, spans.sum(0, keepdim=True)])
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    *each, total = slowest.tolist()
    return _Turn(median=statistics.median(each) / 1e9, mean=total / calls / 1e9)


def _count_wrong(trial: Trial) -> int:
    wrong = torch.tensor([trial.check()])
    trial.align()
    dist.all_reduce(wrong)
    return int(wrong)
