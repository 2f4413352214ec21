"""One rank's time, which its training thread and its transfers share.

Transfers run one after the other, beside the thread, and each is a list of stages. Ranks are alike
and keep in step, so one stands for all.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


class Stage(NamedTuple):
    """Seconds that it takes of each. Sending and working go on at once, after the delay."""

    sending: float = 0.0
    working: float = 0.0
    delay: float = 0.0


@dataclass
class _Running:
    stage: Stage
    ticket: int
    left: float = 1.0  # The share that is still to do.
    begun: bool = False


class Rank:
    """`theft` is the share of a transfer's work that no idle core takes, from 0 to 1."""

    def __init__(self, theft: float, burst: float = 0.0) -> None:
        self.now = 0.0
        self.waited = 0.0
        self._theft, self._burst = theft, burst
        self._stages: deque[_Running] = deque()
        self._tickets = 0
        self._idle_since = -burst  # The link's.

    def send(self, stages: Iterable[Stage]) -> int:
        """Start a transfer behind the others, and return a ticket for it."""
        self._tickets += 1
        self._stages += (_Running(stage, self._tickets) for stage in stages)
        return self._tickets

    def has_arrived(self, ticket: int) -> bool:
        return not self._stages or self._stages[0].ticket > ticket

    def wait(self, ticket: int) -> None:
        start = self.now
        while not self.has_arrived(ticket):
            stage = self._current()
            self.now += self._stages[0].left * (stage.delay + max(stage.sending, stage.working))
            self._end_stage()
        self.waited += self.now - start

    def work(self, seconds: float) -> None:
        """Compute what takes so long when nothing else goes on."""
        while seconds > 0 and self._stages:
            stage, running = self._current(), self._stages[0]
            # On a core that it must share, a transfer gets half at most.
            whole = stage.delay + max(stage.sending, stage.working * (1 + self._theft))
            pace = 1 - self._theft * stage.working / whole if whole else 1.0
            if running.left * whole * pace > seconds:
                running.left -= seconds / pace / whole
                self.now += seconds / pace
                return
            self.now += running.left * whole
            seconds -= running.left * whole * pace
            self._end_stage()
        self.now += max(0.0, seconds)

    def _current(self) -> Stage:
        running = self._stages[0]
        if not running.begun and (sending := running.stage.sending):
            credit = min(self._burst, self.now + running.stage.delay - self._idle_since)
            running.stage = running.stage._replace(sending=max(0.0, sending - credit))
            self._idle_since = self.now + running.stage.delay - credit + sending
        running.begun = True
        return running.stage

    def _end_stage(self) -> None:
        if self._stages.popleft().stage.sending:
            self._idle_since = max(self._idle_since, self.now)
