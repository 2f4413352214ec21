"""A rank's record of its calls, and of what each thread is waiting for.

Every call on every backend passes here, so writing is a few appends. The agent does the reading.
"""

import itertools
import os
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from threading import get_ident
from typing import NamedTuple
from zlib import crc32

from ringway._watch import stacks
from ringway._watch.messages import ANY, Book, Kind, Mail, State, Step
from ringway._watch.stacks import Site

RECENT = 2048
# Ranks are seen at different counts, so their digests are compared at round ones.
MILESTONE = 1024
# Beyond so many pairs of peer and tag, tags are no longer told apart.
MOST_TAGS = 1024


class Act(NamedTuple):
    """A call in words. Ranks agree on a collective if and only if their words are equal."""

    kind: Kind
    text: str
    raw: bytes

    @classmethod
    def of(cls, kind: Kind, text: str) -> "Act":
        return cls(kind, text, text.encode())


_MAKING = Act.of("whole", "the making of a group")

# One call: its ledger, number, act, site, digest, peer and tag. A plain tuple is the quickest.
Entry = tuple["Ledger", int, Act, Site | None, int, int, int]


class Several(NamedTuple):
    entries: Sequence[Entry]
    any_will_do: bool = False


# For a thread that waits only for another thread of this process.
RESTING = Several(())

# A key for each thread that has ever made a call, with None while it is not waiting.
waits: dict[int, Entry | Several | None] = {}
os.register_at_fork(after_in_child=waits.clear)


class Waiting:
    """Within this block, the thread waits for these calls."""

    def __init__(self, what: Entry | Several | None) -> None:
        self._what = what

    def __enter__(self) -> None:
        thread = get_ident()
        self._outer, waits[thread] = waits.get(thread), self._what

    def __exit__(self, *_: object) -> None:
        waits[get_ident()] = self._outer


class Ledger:
    """For one group. `key` is the same on all its ranks, which `members` lists in order.

    On a verdict, `interrupt` is called, from another thread, to end the group's waits.
    """

    def __init__(self, key: str, members: Sequence[int]) -> None:
        self.key = key
        self.members = members
        self.interrupt: Callable[[], None] | None = None
        self.count = self.messages = self._digest = 0
        self.closed = False
        self.ordered = self.comparable = True
        self._ranges = _ranges(members)
        self._recent: deque[Entry] = deque(maxlen=RECENT)
        self._milestones: deque[tuple[int, int]] = deque(maxlen=128)
        self._letters: deque[Entry] = deque(maxlen=64)
        self._sent: defaultdict[tuple[int, int], int] = defaultdict(int)
        self._posted: defaultdict[tuple[int, int], int] = defaultdict(int)
        self._received: defaultdict[tuple[int, int], int] = defaultdict(int)
        self._coarse = False
        self.making: Entry = (self, 0, _MAKING, stacks.here(), 0, ANY, ANY)
        self._recent.append(self.making)

    def collective(self, act: Act, site: Site | None) -> Entry:
        """A call that blocks until all ranks have made it needs no site: its stack shows that."""
        digest = self._digest = crc32(act[2], self._digest)
        number = self.count = self.count + 1
        self._recent.append(entry := (self, number, act, site, digest, ANY, ANY))
        if not number % MILESTONE:
            self._milestones.append((number, digest))
        return entry

    def message(self, act: Act, site: Site | None, peer: int, tag: int) -> Entry:
        """`peer` is a rank of the group, or ANY."""
        waits.setdefault(get_ident())
        peer, tag = int(peer), int(tag)  # They may be NumPy's.
        counts = self._sent if act[0] == "send" else self._posted
        if len(counts) > MOST_TAGS + len(self.members):
            self._forget_tags()
        key = (peer, ANY if self._coarse else tag)
        counts[key] += 1
        self.messages += 1
        self._letters.append(entry := (self, counts[key], act, site, 0, peer, tag))
        return entry

    def peek(self, act: Act, site: Site | None, peer: int, tag: int) -> Entry:
        """A wait for a message that does not take it."""
        return (self, self._posted.get((peer, tag), 0) + 1, act, site, 0, peer, tag)

    def retract(self, entry: Entry) -> None:
        """The backend has refused the last call. It may have been reported by now."""
        if entry is self._recent[-1]:
            self._recent.pop()
            self.count, self.comparable = self.count - 1, False
        else:
            self.ordered = False

    def finished(self, entry: Entry) -> None:
        """To be called at most once for each entry."""
        if entry[2][0] == "recv":
            self._received[entry[5], ANY if self._coarse else entry[6]] += 1

    def _forget_tags(self) -> None:
        self._coarse, self.ordered = True, False
        for counts in (self._sent, self._posted, self._received):
            for peer, tag in list(counts):
                count = counts.pop((peer, tag), 0)
                counts[peer, ANY] += count

    def book(self, *, first: bool, recent: int, mail: bool) -> Book:
        """With the last `recent` calls in full."""
        entries = list(self._recent)
        count = entries[-1][1]
        rounded = {count - count % 4**power - back * 4**power for power, back in _MARKS}
        marks = {n: entries[n - count - 1][4] for n in rounded if count - n < len(entries)}
        shown = entries[-recent:] + (list(self._letters) if recent > 1 else [])
        book = Book(count, None, dict(list(self._milestones)) | marks, [*map(step, shown)])
        self._milestones.clear()
        book.closed, book.comparable = self.closed, self.comparable
        if first:
            book.members = self._ranges
        if mail:
            tables = map(self._rows, (self._sent, self._posted, self._received))
            book.mail = Mail(next(tables), next(tables), next(tables), self.ordered)
        return book

    def latest(self) -> State:
        """The last collective alone."""
        last = step(self._recent[-1])
        return State({self.key: Book(last.number, self._ranges, recent=[last])})

    def _rows(self, counts: dict[tuple[int, int], int]) -> list[tuple[int, int, int]]:
        return [(self.in_job(peer), tag, count) for (peer, tag), count in counts.copy().items()]

    def in_job(self, peer: int) -> int:
        return ANY if peer == ANY else self.members[peer]


_MARKS = list(itertools.product(range(5), range(2)))


def step(entry: Entry) -> Step:
    ledger, number, act, site, digest, peer, tag = entry
    if site is None:
        thread = next((thread for thread, what in waits.copy().items() if what is entry), 0)
        site = stacks.site(sys._current_frames().get(thread)) or stacks.borrowed.get(thread)
    where = stacks.name_site(site)
    return Step(ledger.key, act.kind, number, act.text, where, ledger.in_job(peer), tag, digest)


def _ranges(ranks: Sequence[int]) -> list[tuple[int, int]]:
    runs = itertools.groupby(enumerate(sorted(ranks)), lambda pair: pair[1] - pair[0])
    return [(run[0][1], run[-1][1] + 1) for run in (list(pairs) for _, pairs in runs)]
