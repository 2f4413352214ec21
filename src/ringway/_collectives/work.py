"""The handle of a started call, and its future.

A future that carries an exception crashes DDP's backward pass. So ours get their result, or their
error, from a `then` callback that waits. During backward the wait is also queued with autograd,
which raises the error, class and all, before DDP looks at the future.
"""

import contextlib
import functools
import math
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
    """The threads that complete one group's futures, and so run their callbacks.

    The callbacks of a DDP hook may call collectives, as PowerSGD's do. All ranks must put those in
    the same place among the others, so any later call queues behind them.
    """

    def __init__(self, give_up: Callable[[bool], None]) -> None:
        self.backward = Lane("ringway-backward", give_up)
        self.collectives = Lane("ringway-futures", give_up, 4)  # A callback may wait for another.
        self.messages = Lane("ringway-messages", give_up, math.inf)  # They end in any order.
        self._hooked: Job | None = None

    def held_by_hooks(self) -> bool:
        """Whether a call made now must go through `behind_hooks`."""
        return self._hooked is not None and not self._hooked.done() and not _in_callback()

    def behind_hooks(self, work: Callable[[], None]) -> Job:
        def as_callback() -> None:
            _thread.in_callback = True
            work()

        self._hooked = self.backward.submit(as_callback)
        return self._hooked

    def close(self) -> None:
        for lane in (self.backward, self.collectives, self.messages):
            lane.close(1)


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
        self._polled = False

    def wait(self, timeout: timedelta | float | None = None) -> bool:
        """Running past a `timeout` of the caller's own raises, but leaves the call going."""
        if timeout:
            seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
            self._pending.wait(seconds, fatal=False)
        else:
            self._pending.wait(self._timeout)
        return True

    def watch(self) -> None:
        """Sleep until the end, and leave the core to the computation."""
        self._pending.watch(self._timeout)

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        done = self._pending.done()
        if not done and not self._polled:  # Someone must wait, for the group's timeout to hold.
            self._polled = True
            self._lane().submit(functools.partial(self._pending.wait, self._timeout))
        return done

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

        def wait_and_settle() -> None:
            pending.wait(timeout)
            settle()

        def settle_in_background() -> None:
            with contextlib.suppress(Exception):  # `outcome` raises it again.
                # DDP's reducer comes back to wait, and until then the core is the computation's.
                (pending.watch if reducer else pending.wait)(timeout)
            settle()

        future = ended.then(outcome)
        in_backward = torch._C._current_graph_task_id() != -1
        reducer = in_backward and _is_autograd(caller)
        if in_backward:
            at_end = wait_and_settle if reducer else lambda: pending.wait(timeout)
            torch.autograd.Variable._execution_engine.queue_callback(at_end)
        if _in_callback() or pending.done():  # A callback would wait for its own thread.
            settle()
        elif in_backward and not reducer and not isinstance(self, MessageWork):
            self._completions.behind_hooks(settle_in_background)
        else:
            (self._completions.backward if reducer else self._lane()).submit(settle_in_background)
        return future

    def _lane(self) -> Lane:
        return self._completions.collectives


class MessageWork(Work):
    """A send or a receive. It may end long after collectives that were started later."""

    source: Callable[[], int | None]

    def _source_rank(self) -> int:
        self.wait()
        rank = self.source()
        assert rank is not None
        return rank

    source_rank = _source_rank

    def is_completed(self) -> bool:
        """A receive may be polled for as long as the job lasts."""
        return self._pending.done()

    def _lane(self) -> Lane:
        return self._completions.messages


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


def wait_quietly(work: dist.Work | None) -> None:
    """Wait, on any backend, as a thread must that shares a core with the computation."""
    if isinstance(work, Work):
        work.watch()
    if work is not None:
        work.wait()


def _in_callback() -> bool:
    return getattr(_thread, "in_callback", False)


def _is_autograd(caller: FrameType | None) -> bool:
    """Whether C++ within the backward pass is asking, as DDP's reducer does, and not a hook."""
    return caller is None or caller.f_globals.get("__name__", "").startswith("torch.autograd")
