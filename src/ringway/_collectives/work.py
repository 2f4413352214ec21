"""The handle of a started call, and its future.

A future that carries an exception crashes DDP's backward pass. So ours get their result, or their
error, from a `then` callback that waits. During backward the wait is also queued with autograd,
which raises the error, class and all, before DDP looks at the future.
"""

import sys
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from ringway._collectives import staging
from ringway._collectives.lane import Job, Lane
from ringway._collectives.transport import Pending

_thread = threading.local()


class Completions:
    """Completes the futures of one group's collectives, in order, on a thread of its own."""

    def __init__(self, give_up: Callable[[bool], None]) -> None:
        self.lane = Lane("ringway-futures", give_up)
        self.hooked: Job | None = None

    def let_hooks_finish(self) -> None:
        """A hook's callbacks may call collectives, as PowerSGD's do. Those must come first."""
        if (job := self.hooked) and not _in_callback():
            job.wait(0)
            self.hooked = None


class Work(dist.Work):
    def __init__(
        self, pending: Pending, tensors: Sequence[Tensor], timeout: float, completions: Completions
    ) -> None:
        super().__init__()
        self._pending = pending
        self._tensors = tensors
        self._timeout = timeout
        self._completions = completions
        self._future: Future[Any] | None = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Running past a `timeout` of the caller's own raises, but leaves the call going."""
        if timeout:
            self._pending.wait(timeout.total_seconds(), fatal=False)
        else:
            self._pending.wait(self._timeout)
        return True

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        return self._pending.done()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        try:
            if self.is_completed():
                self.wait()
        except Exception as error:
            return error
        return None

    def result(self) -> list[Tensor]:
        self.wait()
        return list(self._tensors)

    def get_future(self) -> Future[Any]:
        if self._future is None:
            self._future = self._make_future(sys._getframe().f_back)
        return self._future

    def _make_future(self, caller: FrameType | None) -> Future[Any]:
        # The callbacks must not hold `self`: the collector cannot see a cycle through a future.
        pending, tensors, timeout = self._pending, list(self._tensors), self._timeout
        ended: Future[None] = Future(devices=[*staging.streamed_devices(tensors)])
        first = threading.Lock()

        def outcome(_: object) -> list[Tensor]:
            pending.wait(timeout)
            return tensors

        def settle() -> None:
            if first.acquire(blocking=False):
                ended.set_result(None)

        def settle_in_background() -> None:
            _thread.in_callback = True
            pending.watch(timeout)
            settle()

        def wait_and_settle() -> None:
            pending.wait(timeout)
            settle()

        future = ended.then(outcome)
        in_backward = torch._C._current_graph_task_id() != -1
        hooked = in_backward and not _is_autograd(caller)
        if in_backward:
            at_end = (lambda: pending.wait(timeout)) if hooked else wait_and_settle
            torch.autograd.Variable._execution_engine.queue_callback(at_end)
        if _in_callback() or pending.done():  # A callback would wait for its own thread.
            settle()
        elif job := self._in_background(settle_in_background):
            self._completions.hooked = job if hooked else self._completions.hooked
        return future

    def _in_background(self, settle: Callable[[], None]) -> Job | None:
        return self._completions.lane.submit(settle)


class MessageWork(Work):
    """A send or a receive. It may end long after collectives that were started later."""

    source: Callable[[], int | None]

    def _source_rank(self) -> int:
        self.wait()
        rank = self.source()
        assert rank is not None
        return rank

    source_rank = _source_rank

    def _in_background(self, settle: Callable[[], None]) -> None:
        threading.Thread(target=settle, name="ringway-message", daemon=True).start()


class Finished(dist.Work):
    """What a blocking call returns."""

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def get_future(self) -> Future[Any]:
        future: Future[list[Tensor]] = Future()
        future.set_result([])
        return future


FINISHED = Finished()


def _in_callback() -> bool:
    return getattr(_thread, "in_callback", False)


def _is_autograd(caller: FrameType | None) -> bool:
    """Whether C++ within the backward pass is asking, as DDP's reducer does, and not a hook."""
    return caller is None or caller.f_globals.get("__name__", "").startswith("torch.autograd")
