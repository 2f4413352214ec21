"""Run this host's ranks to their end, and say how the job ended.

Everything that can happen (a rank exits, a signal arrives, the output ends) becomes an event on
one queue, and `_Attempt` alone decides what follows. The first event that is a reason to stop
becomes the attempt's `Ending`. The ranks are then asked to end, and killed after the grace period.
"""

import contextlib
import os
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from queue import Empty, SimpleQueue

from ringway._core import settings
from ringway._core.errors import UsageError
from ringway._launch.console import Console, say
from ringway._launch.job import Job
from ringway._launch.keeper import Exit, Keeper, Start
from ringway._launch.output import Callback, Sink, Source, pump
from ringway._launch.placement import Seat, seats

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# Schedulers warn of pre-emption with these, and scripts answer by saving a checkpoint.
_PASSED_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)
# How long an interrupted launcher waits for a reader that has stopped reading.
_OUTPUT_PATIENCE = 0.3


@dataclass(frozen=True)
class Ending:
    """Why a job stopped early: the launcher's exit status, and its last line."""

    status: int
    message: str


@dataclass(frozen=True)
class _KeeperGone:
    """No more exits will be reported."""


@dataclass(frozen=True)
class _OutputEnded:
    error: BaseException | None = None


_Event = Exit | signal.Signals | _KeeperGone | _OutputEnded


def run_job(job: Job, on_line: Callable[[int, str, str], None] | None = None) -> int:
    """Run this host's ranks, and return the exit status once all their processes are gone.

    The status is 0, or the first failed rank's, or 128 plus the signal that killed that rank or
    interrupted the launcher. One line on stderr explains any but 0.

    Output is printed behind labels, unless `on_line(rank, "stdout" | "stderr", line)` takes it.
    That is called from one background thread, and what it raises ends the job and is raised here.
    """
    if sys.platform != "linux":
        raise UsageError(f"starting ranks needs Linux, not {sys.platform}; use torchrun here")
    settings.validate()
    _prepare_descriptors(job.ranks)
    with seats(job) as taken:
        sink = Callback(on_line) if on_line else Console(int(taken[0].env["WORLD_SIZE"]))
        attempt = _Attempt(job, taken, sink)
        ending = attempt.run()
    if ending is None:
        return 0
    say(ending.message, patience=_OUTPUT_PATIENCE if attempt.interrupted else None)
    return ending.status


class _Attempt:
    """One life of the ranks, from their start until the last process and line are gone."""

    def __init__(self, job: Job, taken: Sequence[Seat], sink: Sink) -> None:
        self.interrupted = False
        self._job = job
        self._seats = taken
        self._sink = sink
        self._events: SimpleQueue[_Event] = SimpleQueue()  # The queue that handlers may put to.
        self._running = {seat.rank for seat in taken}
        self._pipes: dict[int, Source] = {}
        self._exit_watcher = threading.Thread(target=self._watch_exits, daemon=True)
        self._ending: Ending | None = None
        self._deadline: float | None = None
        self._output: _OutputEnded | None = None

    def run(self) -> Ending | None:
        with _signals_into(self._events):
            self._start()
            with contextlib.closing(self._keeper):
                while self._running and self._handle_next():
                    pass
                self._signal_ranks(signal.SIGKILL)
            self._running.clear()
            self._exit_watcher.join()
            self._finish_output()
        return self._ending

    def _start(self) -> None:
        starts = []
        for seat in self._seats:
            (stdout, their_stdout), (stderr, their_stderr) = os.pipe(), os.pipe()
            self._pipes[stdout] = Source(seat.rank, "stdout")
            self._pipes[stderr] = Source(seat.rank, "stderr")
            starts.append(Start(seat.rank, seat.argv, seat.env, their_stdout, their_stderr))
        self._keeper = Keeper(starts)
        self._exit_watcher.start()
        threading.Thread(target=self._relay_output, daemon=True).start()

    def _finish_output(self) -> None:
        """Let the last lines out, however slow the reader, unless the user wants us gone."""
        self._wait_at_most(_OUTPUT_PATIENCE if self.interrupted else None)
        while self._output is None:
            if not self._handle_next():
                return  # The pipes stay open, for the thread that is stuck with them.
        for fd in self._pipes:
            os.close(fd)
        if self._output.error:
            raise self._output.error

    def _watch_exits(self) -> None:
        for ended in self._keeper.exits():
            self._events.put(ended)
        self._events.put(_KeeperGone())

    def _relay_output(self) -> None:
        try:
            pump(self._pipes, self._sink)
        except BaseException as error:
            self._events.put(_OutputEnded(error))
        else:
            self._events.put(_OutputEnded())

    def _handle_next(self) -> bool:
        """Wait for one event and act on it. False means that the deadline came first."""
        timeout = None if self._deadline is None else max(0, self._deadline - time.monotonic())
        try:
            event = self._events.get(timeout=timeout)
        except Empty:
            return False
        match event:
            case Exit():
                self._running.discard(event.rank)
                if event.code:
                    self._end(_failure(event))
            case signal.Signals():
                self._on_signal(event)
            case _KeeperGone() if self._running:
                # The kernel has killed the ranks. A daemon of theirs may hold the pipes for ever.
                self._running.clear()
                self.interrupted = True
                self._end(Ending(1, "the ranks' parent process was killed, and they with it"))
            case _OutputEnded(BrokenPipeError()) if isinstance(self._sink, Console):
                self._output = _OutputEnded()
                self._end(Ending(128 + signal.SIGPIPE, "ended the job: its output was closed"))
            case _OutputEnded(error):
                self._output = event
                if error:
                    self._end(Ending(1, str(error)))
        return True

    def _on_signal(self, number: signal.Signals) -> None:
        if number in _PASSED_SIGNALS:
            self._signal_ranks(number)
        elif number == signal.SIGTSTP:  # Ctrl-Z reaches the terminal's own session only.
            self._signal_ranks(signal.SIGSTOP)
            os.kill(os.getpid(), signal.SIGSTOP)
            self._signal_ranks(signal.SIGCONT)
        else:
            insists = self.interrupted and number == signal.SIGINT
            self.interrupted = True
            self._end(Ending(128 + number, f"ended the job on {number.name}"), number)
            if insists or not self._running:
                self._wait_at_most(0 if self._running else _OUTPUT_PATIENCE)

    def _end(self, ending: Ending, number: int = signal.SIGTERM) -> None:
        """Ask the ranks to end, unless an earlier cause already has."""
        if self._ending is None:
            self._ending = ending
            if self._running:
                self._signal_ranks(number)
                self._signal_ranks(signal.SIGCONT)
                self._wait_at_most(self._job.grace)

    def _signal_ranks(self, number: int) -> None:
        if self._running:
            self._keeper.send_signal(number)

    def _wait_at_most(self, seconds: float | None) -> None:
        self._deadline = None if seconds is None else time.monotonic() + seconds


def _failure(ended: Exit) -> Ending:
    who = f"rank {ended.rank} ({socket.gethostname()}, pid {ended.pid})"
    if not ended.pid:
        return Ending(ended.code, f"rank {ended.rank} could not be started")
    if ended.code > 0:
        return Ending(ended.code, f"{who} exited with code {ended.code}")
    number = -ended.code
    name = {known.value: known.name for known in signal.Signals}.get(number, f"signal {number}")
    hint = ", which is often a sign that memory ran out" if number == signal.SIGKILL else ""
    return Ending(128 + number, f"{who} was killed by {name}{hint}")


@contextlib.contextmanager
def _signals_into(events: SimpleQueue[_Event]) -> Iterator[None]:
    """Turn signals into events. Python allows that on the main thread only."""
    numbers = {*_ENDING_SIGNALS, *_PASSED_SIGNALS, signal.SIGTSTP}
    if threading.current_thread() is not threading.main_thread():
        numbers.clear()
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # Under nohup.
        numbers.discard(signal.SIGHUP)
    with contextlib.ExitStack() as restore:
        for number in numbers:
            before = signal.signal(number, lambda got, _: events.put(signal.Signals(got)))
            restore.callback(signal.signal, number, before)
        yield


def _prepare_descriptors(ranks: int) -> None:
    """Make room for the ranks' pipes, and keep those off any closed standard descriptor."""
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = 5 * ranks + 64
    if needed > hard:
        raise UsageError(f"{ranks} ranks need {needed} open files, and `ulimit -Hn` is {hard}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, needed), hard))
