"""Pick the one cause of an attempt's end from all that its ranks and their sentries report."""

import socket
import time

from ringway._launch.keeper import Exit
from ringway._watch import endings
from ringway._watch.messages import Failed, Stage, Verdict, name

# How long a sign of failure waits for a better account of it.
ECHO_SECONDS = 0.7
SENTRY_SECONDS = 3.0


class Inquest:
    def __init__(self) -> None:
        self._stages: dict[int, str] = {}
        self._watched: set[int] = set()
        self._absent: str | None = None
        self._absent_due: float | None = None
        self._verdict: Verdict | None = None
        self._sign: tuple[float, bool, Verdict] | None = None  # When it counts, and if it is weak.

    def hear(self, report: Verdict | Failed | Stage) -> None:
        match report:
            case Verdict():
                self._verdict = self._verdict or report
            case Failed(verdict=verdict, weak=weak):
                self._suspect(verdict, ECHO_SECONDS if weak else 0, weak)
            case Stage(rank=rank, stage="watched"):
                self._watched.add(rank)
            case Stage(rank=rank, stage="unwatched"):
                self._watched.discard(rank)
            case Stage(rank=rank, stage=stage):
                self._stages[rank] = stage
                self._check_absence()

    def hear_exit(self, ended: Exit) -> str | None:
        """The rank's name, if it has exited with 0 and never joined a group."""
        who = name(ended.rank, socket.gethostname(), ended.pid)
        if ended.code:
            text, status = endings.describe(who, ended.code)
            if not ended.pid:
                text = f"rank {ended.rank} could not be started"
            elif status == 128 + 9:
                text += ", which is often a sign that memory ran out"
            delay = SENTRY_SECONDS if ended.rank in self._watched else 0
            echo = self._sign is not None and ended.rank in self._sign[2].culprits
            if not echo:
                self._suspect(Verdict(text, [ended.rank], status), delay, False)
        return None if ended.code or ended.rank in self._stages else who

    def hear_absence(self, who: str) -> None:
        self._absent = self._absent or who
        self._check_absence()

    def _check_absence(self) -> None:
        if not self._absent or "joining" not in self._stages.values():
            self._absent_due = None
        elif self._absent_due is None:
            self._absent_due = time.monotonic() + ECHO_SECONDS

    def _suspect(self, verdict: Verdict, delay: float, weak: bool) -> None:
        if self._sign is None or (self._sign[1] and not weak):
            self._sign = (time.monotonic() + delay, weak, verdict)

    def due(self) -> float | None:
        """When `verdict` will have an answer, if nothing else is heard."""
        times = (self._sign[0] if self._sign else None, self._absent_due)
        return min((time for time in times if time is not None), default=None)

    def verdict(self, *, last_chance: bool = False) -> Verdict | None:
        now = time.monotonic()
        if self._verdict is None and self._sign and (last_chance or now >= self._sign[0]):
            self._verdict = self._sign[2]
        if self._verdict is None and self._absent_due is not None and now >= self._absent_due:
            text = "exited with code 0 without joining, while others wait in init_process_group"
            self._verdict = Verdict(f"{self._absent} {text}", [])
        return self._verdict
