"""Streams and events.

A blocking stream may not overlap with the null stream, so all of them share its queue. A
non-blocking one has a queue of its own.
"""

import threading
import weakref
from collections.abc import Callable
from typing import Any, ClassVar, Self

from ringway._drivers import contract
from ringway.array._base import context
from ringway.array._base.context import Context
from ringway.array._base.device import Device
from ringway.array._base.lanes import Lane
from ringway.array._namespace import Absent, present, publish

__all__ = ["Event", "Stream", "get_current_stream", "get_elapsed_time"]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.current: dict[Context, Stream] = {}
        self.before: list[tuple[Context, Stream]] = []


_thread = _Thread()


class Stream:
    """A sequence of work on the current device. `with` makes it the calling thread's stream.

    A priority is a hint, which is brought within the device's range. OpenCL's has only 0.
    """

    priority = 0
    null: ClassVar["Stream"]
    ptds: ClassVar["Stream"]

    def __init__(
        self,
        null: bool = False,
        non_blocking: bool = False,
        ptds: bool = False,
        priority: int | None = None,
    ) -> None:
        self._own: tuple[Context, Lane] | None = None  # The null stream is on every device.
        self.is_non_blocking = bool(non_blocking) and not (null or ptds)
        self.device_id = -1
        if not (null or ptds):
            here = context.current()
            lane = here.pool.lanes.default
            if non_blocking:
                lane = here.pool.lanes.lease()
                weakref.finalize(self, here.pool.lanes.give_back, lane)
            self._own, self.device_id = (here, lane), Device().id

    def _place(self) -> tuple[Context, Lane]:
        return self._own or (here := context.current(), here.pool.lanes.default)

    def _use_on(self, here: Context) -> None:
        here.thread.lane = self._own[1] if self._own else here.pool.lanes.default
        _thread.current[here] = self

    def use(self) -> Self:
        """Make it the calling thread's stream on its device."""
        self._use_on(self._place()[0])
        return self

    def __enter__(self) -> Self:
        here, _ = self._place()
        _thread.before.append((here, _thread.current.get(here, Stream.null)))
        return self.use()

    def __exit__(self, *_: object) -> None:
        here, before = _thread.before.pop()
        before._use_on(here)

    @property
    def done(self) -> bool:
        """Whether all its work has ended."""
        return self._place()[1].queue.idle()

    def synchronize(self) -> None:
        """Wait for its work."""
        self._place()[1].queue.finish()

    def record(self, event: "Event | None" = None) -> "Event":
        """An event that happens when its work so far has ended."""
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: "Event") -> None:
        """Hold its later work back until `event`. For another device's, the caller waits."""
        here, lane = self._place()
        if event._context is here:
            lane.queue.wait_for(event._mark)
        else:
            event.synchronize()

    def launch_host_func(self, callback: Callable[[Any], object], arg: Any) -> None:
        """Wait for its work, and call `callback(arg)`."""
        self.synchronize()
        callback(arg)

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, Stream) and self._own is other._own is None)

    def __hash__(self) -> int:
        return id(self._own)

    def __repr__(self) -> str:
        kind = "non-blocking" if self.is_non_blocking else "blocking"
        return f"<Stream, {kind}, on {self._own[0]}>" if self._own else "<Stream.null>"

    __dir__ = present
    ptr = Absent("it is no CUDA stream")
    add_callback = Absent("use launch_host_func")
    begin_capture, end_capture, is_capturing = Absent(), Absent(), Absent()


Stream.null, Stream.ptds = Stream(null=True), Stream(ptds=True)


class Event:
    """A point in a stream. One that was never recorded counts as done."""

    def __init__(
        self, block: bool = False, disable_timing: bool = False, interprocess: bool = False
    ) -> None:
        if interprocess:
            raise NotImplementedError("an OpenCL event cannot be shared with another process")
        self._timed = not disable_timing
        self._context: Context | None = None
        self._mark: contract.Event | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Place it after the work so far on a stream, by default the current one."""
        self._context, lane = (stream or get_current_stream())._place()
        self._mark = lane.queue.mark()

    @property
    def done(self) -> bool:
        """Whether it has happened."""
        return self._mark is None or self._mark.done()

    def synchronize(self) -> None:
        """Wait until it has."""
        if self._mark is not None:
            self._mark.wait()

    __dir__ = present
    ptr = Absent("it is no CUDA event")


def get_current_stream(device_id: int = -1) -> Stream:
    """The calling thread's stream on a device, by default the current one."""
    return _thread.current.get(Device(None if device_id == -1 else device_id)._context, Stream.null)


def get_elapsed_time(start_event: Event, end_event: Event) -> float:
    """Milliseconds between two events, by the device's clock. It waits for both."""
    start, end = start_event._mark, end_event._mark
    if start is None or end is None or start_event._context is not end_event._context:
        raise contract.DeviceError("to be timed, both events must be recorded, on one device")
    if not (start_event._timed and end_event._timed):
        raise contract.DeviceError("an event that was made with disable_timing cannot be timed")
    start.wait()
    end.wait()
    return 1000 * (end.seconds() - start.seconds())


publish(__name__)
