"""The dashboard's sweeps. Each is a `ringway bench`, which supervises its own jobs."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from ringway._bench import feed, records
from ringway._bench.dashboard.readings import Metrics, Readings
from ringway._bench.events import Progress

MOST_KEPT = 50
LONGEST_LOG = 2**16  # Bytes in one answer.
_SECONDS_TO_STOP = 20


class BusyError(Exception):
    """Two sweeps at once would spoil each other's figures."""


class State(BaseModel):
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:12])
    command: list[str]
    status: Literal["running", "stopping", "stopped", "finished", "failed"] = "running"
    started: datetime = Field(default_factory=lambda: datetime.now(UTC))
    exit_status: int | None = None
    error: str | None = Field(
        default=None, description="Why the command refused its flags or its data."
    )
    job: int = Field(default=0, description="The latest to start, from 1.")
    jobs: int | None = None
    title: str | None = Field(default=None, description="Of that job.")
    progress: Progress | None = None
    records: list[str] = Field(default=[], description="The ids of those that it has left so far.")

    @property
    def live(self) -> bool:
        return self.status in ("running", "stopping")


class Log(BaseModel):
    text: str
    next: int = Field(description="The offset at which to go on.")


class Sweep:
    def __init__(self, arguments: list[str], results: Path) -> None:
        self._state = State(command=records.printable(["ringway", "bench", *arguments]))
        self.id, self._readings, self._lock = self._state.id, Readings(), threading.Lock()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = socket.socketpair()
        flags = [f"--results={results}", f"--feed={theirs.fileno()}"]
        with theirs:
            self._process = subprocess.Popen(
                # -P: a file in the user's folder must not stand in for a module.
                [sys.executable, "-P", "-m", "ringway", "bench", *arguments, *flags],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the dashboard, which passes it on once.
            )
        self._listener = threading.Thread(target=self._listen, args=[ours], daemon=True)
        self._listener.start()

    def state(self) -> State:
        with self._lock:
            return self._state.model_copy(deep=True)

    def metrics(self) -> Metrics:
        with self._lock:
            return self._readings.metrics()

    def log(self, offset: int | None = None) -> Log:
        """From an offset, or else the end of it. A line that is not yet whole waits."""
        live, descriptor = self.state().live, self._log.fileno()
        start = max(0, os.fstat(descriptor).st_size - LONGEST_LOG) if offset is None else offset
        data = os.pread(descriptor, LONGEST_LOG, start)
        lines = data[: data.rfind(b"\n") + 1]
        data = (lines or data) if len(data) == LONGEST_LOG else lines if live else data
        return Log(text=data.decode(errors="replace"), next=start + len(data))

    def stop(self) -> None:
        """Returns once the command, and so its job, has ended."""
        with self._lock:
            if self._state.status == "running":
                self._state.status = "stopping"
                self._process.terminate()
        self._listener.join(_SECONDS_TO_STOP)
        self._process.kill()  # Its keeper then ends the ranks.
        self._listener.join()

    def discard(self) -> None:
        self.stop()
        self._log.close()

    def _listen(self, channel: socket.socket) -> None:
        try:
            with channel, channel.makefile("rb") as lines:
                for line in lines:
                    if line.endswith(b"\n"):
                        self._hear(feed.parse(line))
        finally:
            self._end(self._process.wait())

    def _hear(self, news: feed.News) -> None:
        with self._lock:
            state = self._state
            if isinstance(news, feed.Started):
                state.job, state.jobs, state.title = news.place + 1, news.jobs, news.title
                state.progress, self._readings = None, Readings(news.recipe)
            elif isinstance(news, feed.Recorded):
                state.records += news.ids
            else:
                self._readings.add(news)
                state.progress = news if isinstance(news, Progress) else state.progress

    def _end(self, status: int) -> None:
        _, refused, why = f"\n{self.log().text}".rpartition("\nringway: ")
        with self._lock:
            state = self._state
            state.exit_status = status
            state.error = why.strip() if status == 2 and refused else None
            if not status:
                state.status = "finished"
            else:
                state.status = "stopped" if state.status == "stopping" else "failed"


class Sweeps:
    def __init__(self, results: Path) -> None:
        self._results, self._lock = results, threading.Lock()
        self._kept: list[Sweep] = []

    def all(self) -> list[Sweep]:
        """The newest first."""
        return self._kept[::-1]

    def start(self, arguments: list[str]) -> Sweep:
        records.prepare(self._results)
        with self._lock:
            if self._kept and self._kept[-1].state().live:
                raise BusyError(
                    f"sweep {self._kept[-1].id} is running, and a second would spoil its figures; "
                    "wait for it or stop it"
                )
            self._kept.append(sweep := Sweep(arguments, self._results))
            if len(self._kept) > MOST_KEPT:
                self._kept.pop(0).discard()
            return sweep

    def close(self) -> None:
        with self._lock:
            while self._kept:
                self._kept.pop().discard()
