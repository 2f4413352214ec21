"""What a schedule is.

A schedule is a list of steps, repeated for some rounds. A step may send one span and receive one.
The outcome is as if the rank did its steps one at a time, and each sent its span as it was before
the step. Every schedule finishes even if a send must wait for its receive, so buffer sizes cannot
cause a deadlock.

Every schedule opens with a message to the next rank of the ring and one from the previous. So if
any two ranks make different calls, two neighbours do, and one of them finds out before it waits
for anything else.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple


class Span(NamedTuple):
    """In round i: up to `piece` elements from `start + i * stride`, cut off at `stop`.

    A negative buffer is a slot of scratch memory, which only takes its length from the span.
    An empty span is sent as a bare header in round 0, and skipped in later rounds.
    """

    buffer: int
    start: int
    stop: int


class Send(NamedTuple):
    to: int
    span: Span


class Receive(NamedTuple):
    """Store what arrives, or `(operand op what arrives) / divisor`. With no source, the operand."""

    source: int | None
    into: Span
    operand: Span | None = None
    divisor: int = 1


class Step(NamedTuple):
    send: Send | None = None
    receive: Receive | None = None


class Schedule(NamedTuple):
    """Round i touches only the elements from `i * stride` to `(i + 1) * stride` of each buffer."""

    steps: list[Step]
    piece: int
    stride: int
    rounds: int


class Ring(NamedTuple):
    """Some ranks in a circle, as seen by the one at position `at`."""

    ranks: Sequence[int]
    at: int

    @property
    def size(self) -> int:
        return len(self.ranks)

    def position(self, offset: int) -> int:
        return (self.at + offset) % len(self.ranks)

    def rank(self, offset: int) -> int:
        return self.ranks[self.position(offset)]


class Place:
    """A rank, and the ranks of each host."""

    def __init__(self, rank: int, hosts: Sequence[Sequence[int]]) -> None:
        self.rank = rank
        self.hosts = hosts

    @cached_property
    def ring(self) -> Ring:
        """All ranks, host by host, so that the ring enters each host once."""
        ranks = [rank for host in self.hosts for rank in host]
        return Ring(ranks, ranks.index(self.rank))

    @cached_property
    def host(self) -> Ring:
        ranks = next(host for host in self.hosts if self.rank in host)
        return Ring(ranks, ranks.index(self.rank))

    def across(self) -> Ring:
        """The ranks that stand, each on its own host, where this one does on its."""
        ranks = [host[self.host.at] for host in self.hosts]
        return Ring(ranks, ranks.index(self.rank))


NOTHING = Span(0, 0, 0)


def signal(ring: Ring, distance: int) -> Step:
    """Bare headers: one to the rank that is `distance` ahead, and one from as far behind."""
    return Step(Send(ring.rank(distance), NOTHING), Receive(ring.rank(-distance), NOTHING))


def greeting(place: Place) -> list[Step]:
    """The opening, for an algorithm that does not begin round the ring by itself."""
    return [signal(place.ring, 1)] if place.ring.size > 1 else []


def copy(into: Span, origin: Span) -> Step:
    return Step(receive=Receive(None, into, origin))


def repeated(steps: list[Step], count: int, piece: int, chunks: int = 1) -> Schedule:
    """Repeat the steps, each time on the next `chunks` pieces, until they cover `count`."""
    stride = piece * chunks
    return Schedule(steps, piece, stride, max(1, -(-count // stride)))
