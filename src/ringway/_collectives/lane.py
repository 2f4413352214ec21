"""Threads that start jobs in order. With one thread, each job also ends before the next."""

import queue
import threading
import time
from collections.abc import Callable

from ringway._core.errors import JobError
from ringway._watch import stacks
from ringway._watch.ledger import RESTING, Waiting


class Job:
    """Meets the contract of Pending. `give_up(interrupted)` must make all jobs end soon."""

    def __init__(self, work: Callable[[], None], give_up: Callable[[bool], None]) -> None:
        self._work: Callable[[], None] | None = work
        self._give_up = give_up
        self._ended = threading.Event()
        self._ended_at: float | None = None
        self._error: Exception | None = None
        self.site = stacks.here()

    def run(self) -> None:
        work, self._work = self._work, None
        assert work is not None
        try:
            work()
        except Exception as error:
            self._error = error

    def end(self) -> None:
        self._ended_at = time.monotonic()
        self._ended.set()

    def ended(self) -> float | None:
        return self._ended_at

    def done(self) -> bool:
        return self._ended.is_set()

    def wait(self, seconds: float, *, fatal: bool = True) -> None:
        try:
            # Each wait within the job has the group's timeout, and can say for whom it waited.
            with Waiting(RESTING if fatal else None):
                ended = self._ended.wait(None if fatal else seconds)
        except BaseException:
            self._give_up(True)
            raise
        if not ended:
            raise JobError(f"timed out after {seconds:g} s, waiting for a collective")
        if self._error:
            raise self._error

    def watch(self, seconds: float) -> None:
        with Waiting(RESTING):
            self._ended.wait()


class Lane:
    """Starts a thread whenever all are busy, up to `threads`."""

    def __init__(self, name: str, give_up: Callable[[bool], None], threads: float = 1) -> None:
        self.unfinished: set[Job] = set()
        self._name = name
        self._give_up = give_up
        self._most_threads = threads
        self._threads: list[threading.Thread] = []
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._starting = threading.Lock()
        self._closed = False

    def submit(self, work: Callable[[], None]) -> Job:
        """After `close`, the job runs on the caller's thread."""
        job = Job(work, self._give_up)
        with self._starting:
            if not self._closed:
                self.unfinished.add(job)
                self._jobs.put(job)
                if len(self._threads) < min(len(self.unfinished), self._most_threads):
                    # A daemon, or a wait for a peer would hold up the exit that calls `close`.
                    thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
                    self._threads.append(thread)
                    thread.start()
                return job
        job.run()
        job.end()
        return job

    def close(self, seconds: float) -> None:
        """Let the threads end after the last job, and wait for that, but not for ever."""
        deadline = time.monotonic() + seconds
        with self._starting:
            self._closed = True
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(deadline - time.monotonic())

    def _serve(self) -> None:
        while True:
            with Waiting(RESTING):
                if (job := self._jobs.get()) is None:
                    return
            stacks.borrowed[threading.get_ident()] = job.site
            job.run()
            self.unfinished.discard(job)
            job.end()
