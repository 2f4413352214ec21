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

import torch
import torch.distributed as dist

from ringway._bench.plan import Plan
from ringway._bench.records import Record, Timing

_MOST_ROUNDS = 21
_FEWEST_ROUNDS = 5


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


def compare(plan: Plan, trials: list[Trial]) -> list[Record]:
    """Check, warm up, time and check again. Every rank gets the same records."""
    wrong = [_count_wrong(trial) for trial in trials]
    turn = plan.budget / _MOST_ROUNDS
    estimates = [_warm_up(trial, turn) for trial in trials]
    calls = [math.ceil(turn / estimate) for estimate in estimates]
    rounds = min(max(int(plan.budget / max(estimates)), _FEWEST_ROUNDS), _MOST_ROUNDS)

    times: list[list[float]] = [[] for _ in trials]
    for number in range(rounds):
        for place in range(len(trials)):
            which = (number + place) % len(trials)  # Each round, another backend goes first.
            times[which].append(_take_turn(trials[which], calls[which]))
    wrong = [before + _count_wrong(trial) for before, trial in zip(wrong, trials, strict=True)]

    medians = {t.backend: statistics.median(s) for t, s in zip(trials, times, strict=True)}
    records = []
    for which, trial in enumerate(trials):
        ours = medians[trial.backend]
        speedup = {name: theirs / ours for name, theirs in medians.items() if name != trial.backend}
        timing = Timing(
            rounds=times[which], calls=calls[which], wrong=wrong[which], speedup=speedup
        )
        records.append(
            Record.of(
                plan,
                trial.backend,
                trial.transport,
                "failed" if timing.wrong else "reached",
                seconds=ours,
                timing=timing,
                error=f"{timing.wrong} elements were wrong" if timing.wrong else None,
            )
        )
    return records


def _warm_up(trial: Trial, turn: float) -> float:
    """Call for about the length of a turn, and return the seconds that one call took."""
    calls = 1
    while (seconds := _take_turn(trial, calls)) * calls < turn:
        calls *= 4
    return seconds


def _take_turn(trial: Trial, calls: int) -> float:
    """The seconds a call on the slowest rank. Calls follow each other with no gap."""
    call = trial.call
    gc.disable()  # A collection would bill one backend for the garbage of all.
    trial.align()
    start = time.perf_counter()
    for _ in repeat(None, calls):
        call()
    seconds = time.perf_counter() - start
    trial.align()
    gc.enable()
    return _over_ranks(seconds, dist.ReduceOp.MAX) / calls


def _count_wrong(trial: Trial) -> int:
    wrong = trial.check()
    trial.align()
    return int(_over_ranks(wrong, dist.ReduceOp.SUM))


def _over_ranks(value: float, op: dist.ReduceOp.RedOpType) -> float:
    tensor = torch.tensor([value], dtype=torch.float64)
    dist.all_reduce(tensor, op)
    return tensor.item()
