"""Keep freed buffers for the next array of their size."""

import gc
import threading
from collections import defaultdict
from dataclasses import dataclass, field

from ringway._drivers.contract import Buffer, Driver, Queue

_SMALLEST = 512


@dataclass(eq=False)
class Lane:
    """A queue, and the buffers freed on it. Its next work may reuse them without waiting."""

    queue: Queue
    spare: defaultdict[int, list[Buffer]] = field(default_factory=lambda: defaultdict(list))


class Memory:
    """A buffer, which goes back to the pool with its last array."""

    __slots__ = ("_shelf", "buffer", "size")

    def __init__(self, buffer: Buffer, size: int, shelf: list[Buffer]) -> None:
        self.buffer, self.size, self._shelf = buffer, size, shelf

    def __del__(self) -> None:
        self._shelf.append(self.buffer)


def rounded(size: int) -> int:
    """Sizes come eight to a doubling, so that arrays of nearly one size share their buffers."""
    step = max(_SMALLEST, 1 << max(0, size.bit_length() - 4))
    return max(1, -(-size // step)) * step


class Pool:
    """One device's memory. Taking and returning a spare buffer are atomic, and need no lock."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._lanes: list[Lane] = []
        self._lock = threading.RLock()
        self.total = 0
        self.limit = 0  # None but the device's own.

    def lane(self) -> Lane:
        self._lanes.append(lane := Lane(self._driver.queue()))
        return lane

    def take(self, size: int, lane: Lane) -> Memory:
        """`size` is rounded already."""
        shelf = lane.spare[size]
        try:
            return Memory(shelf.pop(), size, shelf)
        except IndexError:
            pass
        return Memory(self._allocate(size), size, shelf)

    def spare_bytes(self) -> int:
        return sum(size * len(shelf) for size, shelf in self._shelves())

    def spare_buffers(self) -> int:
        return sum(len(shelf) for _, shelf in self._shelves())

    def finish(self) -> None:
        for lane in list(self._lanes):
            lane.queue.finish()

    def empty(self) -> None:
        with self._lock:
            for size, shelf in self._shelves():
                try:
                    while True:
                        shelf.pop()
                        self.total -= size
                except IndexError:
                    pass

    def _shelves(self) -> list[tuple[int, list[Buffer]]]:
        return [item for lane in list(self._lanes) for item in list(lane.spare.items())]

    def _allocate(self, size: int) -> Buffer:
        device = self._driver.abilities
        if size > device.largest_buffer:
            raise MemoryError(
                f"out of memory on {device.spec} ({device.name}): {size:,} bytes were asked for, "
                f"and its driver allows {device.largest_buffer:,} in one array"
            )
        limit = min(self.limit or device.memory, device.memory)
        with self._lock:
            for again in (False, True):
                if again:
                    gc.collect()
                    self.empty()
                    self.finish()  # A buffer lives on while queued work uses it.
                if self.total + size <= limit:
                    try:
                        buffer = self._driver.allocate(size)
                    except MemoryError:
                        continue
                    self.total += size
                    return buffer
        raise MemoryError(
            f"out of memory on {device.spec} ({device.name}): {size:,} bytes were asked for, "
            f"arrays hold {self.total:,}, and the limit is {limit:,}"
        )
