"""Where the ranks of one group post what they know, and read what the others posted."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch.distributed as dist

from ringway._core import settings
from ringway._core.errors import JobError
from ringway._core.units import format_ranks
from ringway._watch import agent

LONGEST_PAUSE = 0.05


def attempt() -> str:
    """What the keys of this life of the job begin with."""
    return f"ringway/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}"


class Board:
    """`numbers` gives the group's ranks as the whole job counts them."""

    def __init__(
        self, store: dist.Store, rank: int, numbers: Sequence[int], timeout: float
    ) -> None:
        self.rank = rank
        self.numbers = numbers
        self.store_host = _host_of(store)
        self._timeout = timeout
        self.waited, self._checked_at = 0.0, time.monotonic()
        self._store_lost_at: float | None = None
        # A store can outlive a group, or all ranks, and then holds the notes of earlier ones.
        epoch = store.add(f"{attempt()}/epoch/{rank}", 1)
        self._store = dist.PrefixStore(f"{attempt()}/{epoch}", store)

    def exchange(
        self, topic: str, note: Any, meanwhile: Callable[[Iterable[int]], None] | None = None
    ) -> list[Any]:
        """Post a note, which JSON can hold, and return those of all ranks.

        While some are missing, `meanwhile` is told which, time and again.
        """
        keys = [f"{topic}/{rank}" for rank in range(len(self.numbers))]
        self._store.set(keys[self.rank], json.dumps(note))
        pause = 0.0005
        while not self._store.check(keys):  # Ctrl-C cannot interrupt the store's own wait.
            for look in filter(None, (self.check, meanwhile)):
                look(rank for rank, key in enumerate(keys) if not self._store.check([key]))
            time.sleep(pause)
            pause = min(pause * 1.5, LONGEST_PAUSE)
        return [json.loads(self._store.get(key)) for key in keys]

    def check(self, missing: Iterable[int]) -> None:
        """Raise JobError if another rank has given up, or if the time to wait for these is over."""
        agent.check()
        before, self._checked_at = self._checked_at, time.monotonic()
        self.waited += min(self._checked_at - before, 1)  # The job may have been suspended.
        if self._store_lost_at is None:
            try:
                if self._store.check(["failure"]):
                    raise JobError(self._store.get("failure").decode())
            except dist.DistError:
                self._store_lost_at = self.waited
        # The rank that hosts the store may be connected, and finished, before the others are.
        elif self.waited - self._store_lost_at > settings.silence():
            raise JobError("the rank that holds the store went away before all had joined")
        if self.waited > self._timeout and (late := [self.numbers[rank] for rank in missing]):
            who = format_ranks(late)
            raise JobError(f"{who} did not join the group within {self._timeout:g} s")

    def give_up(self, reason: str) -> None:
        """Tell the ranks that still wait. The first reason stands."""
        with contextlib.suppress(dist.DistError):
            self._store.compare_set("failure", "", reason)


def _host_of(store: dist.Store) -> str | None:
    """The name by which this rank reaches the store, if it does so over TCP."""
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    return store.host if isinstance(store, dist.TCPStore) else None
