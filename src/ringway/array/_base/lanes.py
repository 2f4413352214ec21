"""A device's queues. Two of them run at once only while they use different memory."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ringway._drivers.contract import Buffer, Driver, Event, Queue


@dataclass(eq=False)
class Lane:
    """A queue, and the spare buffers that were first taken on it."""

    queue: Queue
    spare: defaultdict[int, list[Buffer]] = field(default_factory=lambda: defaultdict(list))


class Lanes:
    """The default lane, and one for each non-blocking stream."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._default_queue = driver.queue()
        self.default = Lane(self._default_queue)
        self.all = [self.default]
        self.lock = threading.RLock()
        self.last_user: dict[int, Queue] = {}  # By the buffer's id.
        self._idle: list[Lane] = []

    def lease(self) -> Lane:
        with self.lock:
            if self._idle:
                return self._idle.pop()
            if len(self.all) == 1:
                self.default.queue = _Ordered(self._default_queue, self)
            # No record says which buffers the default lane has used so far.
            queue = self._driver.queue()
            queue.wait_for(self._default_queue.mark())
            self.all.append(lane := Lane(_Ordered(queue, self)))
            return lane

    def give_back(self, lane: Lane) -> None:
        self._idle.append(lane)

    def finish(self) -> None:
        for lane in list(self.all):
            lane.queue.finish()


class _Ordered:
    """A queue that waits for whichever other queue last used a buffer.

    So an array can be used on any stream, and dropped at any time: its buffer's next owner waits.
    """

    def __init__(self, queue: Queue, lanes: Lanes) -> None:
        self._queue, self._lock, self._last_user = queue, lanes.lock, lanes.last_user

    def _claim(self, buffers: Sequence[Buffer]) -> None:
        others = {self._last_user.get(id(buffer), self._queue) for buffer in buffers}
        for other in others - {self._queue}:
            self._queue.wait_for(other.mark())
        self._last_user.update(dict.fromkeys(map(id, buffers), self._queue))

    def write(self, buffer: Buffer, offset: int, source: memoryview) -> None:
        with self._lock:
            self._claim([buffer])
        self._queue.write(buffer, offset, source)

    def read(self, buffer: Buffer, offset: int, target: memoryview) -> None:
        with self._lock:
            self._claim([buffer])
        self._queue.read(buffer, offset, target)

    def launch(
        self,
        kernel: Any,
        items: tuple[int, ...],
        group: tuple[int, ...],
        buffers: Sequence[Buffer],
        values: bytes,
        local_bytes: int = 0,
    ) -> None:
        with self._lock:
            self._claim(buffers)
            self._queue.launch(kernel, items, group, buffers, values, local_bytes)

    def mark(self) -> Event:
        return self._queue.mark()

    def wait_for(self, event: Any) -> None:
        self._queue.wait_for(event)

    def idle(self) -> bool:
        return self._queue.idle()

    def finish(self) -> None:
        self._queue.finish()
