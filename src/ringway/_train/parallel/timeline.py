"""What a rank spends each step on, by the host's clock."""

import contextlib
import threading
from collections import deque
from collections.abc import Iterator
from time import monotonic
from typing import Literal, NamedTuple, Protocol

from ringway._train.waits import Waiting

Phase = Literal["data", "compute", "exposed"]
REMEMBERED_STEPS = 1000


class StepTimes(NamedTuple):
    """Seconds. The first three add up to the step, and `hidden` runs beside them."""

    data: float
    compute: float
    exposed: float
    hidden: float


class Timed(Protocol):
    label: str
    started: float

    def ended(self) -> float | None: ...


class Span(NamedTuple):
    track: str
    label: str
    start: float
    stop: float


class Timeline:
    """A step ends when an optimizer has stepped after a forward or backward pass."""

    def __init__(self) -> None:
        self.steps: deque[StepTimes] = deque(maxlen=REMEMBERED_STEPS)
        self.spans: list[Span] | None = None  # A list while a trace is being taken.
        self._phase: Phase = "data"
        self._label = "data"
        self._since = monotonic()
        self._spent = dict.fromkeys(("data", "compute", "exposed"), 0.0)
        self._exposed_before = 0.0
        self._transfers: list[Timed] = []
        self._busy = 0.0
        self._counted_until = 0.0
        self._worked = False
        self._lock = threading.Lock()

    @property
    def exposed(self) -> float:
        """Seconds, in all steps so far."""
        return self._exposed_before + self._spent["exposed"]

    def enter(self, phase: Phase, label: str) -> tuple[Phase, str]:
        """Returns what to enter in order to go back."""
        now, left = monotonic(), (self._phase, self._label)
        self._spent[self._phase] += now - self._since
        if self.spans is not None:
            self.spans.append(Span("loop", self._label, self._since, now))
        self._phase, self._label, self._since = phase, label, now
        return left

    def during(self, phase: Phase, label: str) -> "_During":
        return _During(self, phase, label)

    @contextlib.contextmanager
    def waiting(self, label: str) -> Iterator[None]:
        """For other ranks, which is no part of this rank's own time."""
        with self.during("exposed", label), Waiting():
            yield

    def work(self, label: str) -> None:
        """A pass through the model begins."""
        self._worked = True
        self.enter("compute", label)

    def rest(self) -> None:
        self.enter("data", "data")

    def add(self, transfer: Timed) -> None:
        with self._lock:
            self._transfers.append(transfer)
        if len(self._transfers) % 1024 == 0:  # No optimizer may ever end a step.
            self.count_transfers()

    def end_step(self) -> None:
        self.rest()
        if not self._worked:  # A second optimizer's time goes to the next step.
            return
        self.count_transfers()
        data, compute, exposed = self._spent.values()
        self.steps.append(StepTimes(data, compute, exposed, max(0.0, self._busy - exposed)))
        self._exposed_before += exposed
        self._spent = dict.fromkeys(self._spent, 0.0)
        self._busy, self._worked = 0.0, False

    def count_transfers(self) -> None:
        """Add up the time until now in which any was under way."""
        with self._lock:
            self._transfers = list(self._unfinished(monotonic()))

    def _unfinished(self, now: float) -> Iterator[Timed]:
        for transfer in self._transfers:
            ended = transfer.ended()
            start, stop = max(transfer.started, self._counted_until), min(ended or now, now)
            if stop > start:
                self._busy += stop - start
                self._counted_until = stop
                if self.spans is not None:
                    self.spans.append(Span("network", transfer.label, start, stop))
            if ended is None:
                yield transfer


class _During:
    def __init__(self, timeline: Timeline, phase: Phase, label: str) -> None:
        self._timeline, self._entering = timeline, (phase, label)

    def __enter__(self) -> None:
        self._left = self._timeline.enter(*self._entering)

    def __exit__(self, *_: object) -> None:
        self._timeline.enter(*self._left)
