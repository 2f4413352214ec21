"""The plans that a device has used last. Their tables lie in its memory."""

import operator
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from ringway.array._base.context import Context


class PlanCache:
    """It drops the plan that was used least recently. A limit of -1 is none, and 0 keeps nothing.

    A plan serves one axis. All threads share their device's cache.
    """

    def __init__(self, here: Context) -> None:
        self._here, self._size, self._memsize = here, 32, -1
        self._plans: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()  # Each with its bytes.
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        return (
            f"<FFT plans on {self._here}: {self.get_curr_size()} of at most {self._size}, "
            f"in {self.get_curr_memsize():,} bytes of at most {self._memsize:,}>"
        )

    def get_size(self) -> int:
        """How many plans it may hold."""
        return self._size

    def set_size(self, size: int) -> None:
        self._size = _limit("size", size)
        self._trim()

    def get_memsize(self) -> int:
        """How many bytes its plans may hold."""
        return self._memsize

    def set_memsize(self, memsize: int) -> None:
        self._memsize = _limit("memsize", memsize)
        self._trim()

    def get_curr_size(self) -> int:
        return len(self._plans)

    def get_curr_memsize(self) -> int:
        with self._lock:
            return sum(size for _, size in self._plans.values())

    def clear(self) -> None:
        """Return every plan's tables to the pool."""
        with self._lock:
            self._plans.clear()

    def show_info(self) -> None:
        print(self)

    def _find(self, key: Hashable) -> Any:
        with self._lock:
            if key not in self._plans:
                return None
            self._plans.move_to_end(key)
            return self._plans[key][0]

    def _keep(self, key: Hashable, plan: Any, size: int) -> None:
        if not 0 <= self._memsize < size:  # Or it would push out all the others, and then itself.
            with self._lock:
                self._plans[key] = plan, size
                self._trim()

    def _trim(self) -> None:
        with self._lock:
            while (
                0 <= self._size < len(self._plans) or 0 <= self._memsize < self.get_curr_memsize()
            ):
                self._plans.popitem(last=False)


def _limit(name: str, value: int) -> int:
    if operator.index(value) < -1:
        raise ValueError(f"{name} must be at least 0, or -1 for no limit, not {value}")
    return operator.index(value)


_caches: dict[Context, PlanCache] = {}


def of(here: Context) -> PlanCache:
    return _caches.get(here) or _caches.setdefault(here, PlanCache(here))
