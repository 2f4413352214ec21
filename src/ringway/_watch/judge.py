"""Decide who waits for whom, and which waits can never end. Pure functions of the picture.

A rank that is blocked cannot raise its counts. So if some blocked ranks each wait for more than
the counts of the others can give, none of them will ever go on, whenever each was looked at.
Whatever is uncertain counts as able to go on.
"""

from collections.abc import Iterable
from typing import NamedTuple

from ringway._watch.messages import ANY, Step, Wait
from ringway._watch.picture import Picture

# How long a wait must have lasted, and a rank have been gone, before either is trusted. Counts do
# not show a message that is on its way, and a rank's exit handlers may still make calls.
BLOCKED_SECONDS = 1.0
LEFT_SECONDS = 0.5


class Need(NamedTuple):
    """The ranks that must yet act for a call to end. None, if its data is on the way."""

    ranks: frozenset[int]
    any_will_do: bool = False


class Judge:
    def __init__(self, picture: Picture, now: float) -> None:
        self._picture = picture
        self._ranks = picture.ranks
        self._now = now
        self._behind: dict[tuple[str, int], frozenset[int]] = {}
        self._needs: dict[tuple[int, Step], Need] = {}
        self._gone_from: dict[str, frozenset[int]] = {}

    def gone(self, group: str) -> frozenset[int]:
        """The members who will make no more calls on a group."""
        if group not in self._gone_from:
            self._gone_from[group] = frozenset(
                rank
                for rank in self._picture.members.get(group, ())
                if self._has_gone(rank) or self._picture.shut(rank, group)
            )
        return self._gone_from[group]

    def _has_gone(self, rank: int) -> bool:
        known = self._ranks[rank]
        if known.exited or known.leaving is None:
            return known.exited
        return known.leaving.stays or self._now - known.left_at >= LEFT_SECONDS

    def need(self, rank: int, step: Step) -> Need:
        if (rank, step) not in self._needs:
            self._needs[rank, step] = self._need(rank, step)
        return self._needs[rank, step]

    def _need(self, rank: int, step: Step) -> Need:
        members = self._picture.members.get(step.group, [])
        if step.kind == "send":
            return Need(frozenset(() if self._is_wanted(rank, step) else [step.peer]))
        if step.kind == "recv":
            senders = members if step.peer == ANY else [step.peer]
            return Need(frozenset(() if self._is_sent(rank, step) else senders), True)
        if (key := (step.group, step.number)) not in self._behind:
            late = (m for m in members if self._ranks[m].count(step.group) < step.number)
            self._behind[key] = frozenset(late)
        return Need(self._behind[key], step.kind == "rooted")

    def _is_wanted(self, rank: int, send: Step) -> bool:
        theirs, ours = (self._ranks[r].mail(send.group) for r in (send.peer, rank))
        ordered = theirs.ordered and ours.ordered
        if ordered and _within(theirs.posted, rank, send.tag) >= send.number:
            return True
        posted, received = (_meeting(t, rank, send.tag) for t in (theirs.posted, theirs.received))
        return posted > received

    def _is_sent(self, rank: int, recv: Step) -> bool:
        """Whether a message that fits may be unclaimed. Each wider pattern bounds that too."""
        members, ours = (
            self._picture.members.get(recv.group, []),
            self._ranks[rank].mail(recv.group),
        )

        def sent(peer: int, tag: int) -> int:
            senders = members if peer == ANY else [peer]
            return sum(_meeting(self._ranks[s].mail(recv.group).sent, rank, tag) for s in senders)

        if ours.ordered and sent(recv.peer, recv.tag) < recv.number:
            return False
        peers = {recv.peer}
        vague = any(peer == ANY for peer, _, _ in ours.received)
        if vague and all(self._ranks[m].blocked or self._has_gone(m) for m in members):
            peers.add(ANY)  # Only then are everyone's counts up to date.
        patterns = [(peer, tag) for peer in peers for tag in {recv.tag, ANY}]
        return all(sent(*pattern) > _within(ours.received, *pattern) for pattern in patterns)

    def _is_hopeless(self, rank: int, wait: Wait, stuck: set[int]) -> bool:
        def hopeless(step: Step) -> bool:
            need, gone = self.need(rank, step), self.gone(step.group)
            if need.any_will_do and (step.kind == "recv" or need.ranks.isdisjoint(gone)):
                return bool(need.ranks) and need.ranks - gone <= stuck
            return not (need.ranks.isdisjoint(gone) and need.ranks.isdisjoint(stuck))

        return (all if wait.any_will_do else any)(map(hopeless, wait.steps))

    def stuck(self) -> dict[int, list[Step]]:
        """The ranks that can never go on, and the calls that hold them."""
        stuck = {
            rank
            for rank, known in self._ranks.items()
            if known.blocked and self._now - known.since >= BLOCKED_SECONDS
        }
        while freed := {
            rank
            for rank in stuck
            if not all(self._is_hopeless(rank, wait, stuck) for wait in self._ranks[rank].waits)
        }:
            stuck -= freed

        found = {}
        for rank, known in self._ranks.items():
            waits = [w for w in known.waits if rank in stuck or w.main or _is_collective(w)]
            steps = [
                step
                for wait in waits
                if self._is_hopeless(rank, wait, stuck if rank in stuck else set())
                for step in wait.steps
                if self.need(rank, step).ranks
            ]
            if steps := steps or list(self._unanswerable(rank)):
                found[rank] = steps
        return found

    def _unanswerable(self, rank: int) -> Iterable[Step]:
        """Collectives that another rank has left without making, waited for or not."""
        for group, book in self._ranks[rank].books.items():
            last = [step for step in book.recent or () if step.number == book.count]
            for step in last:
                if step.kind == "whole" and (gone := self.gone(group)):
                    # Only a rank that said farewell has left its final counts.
                    absent = self.need(rank, step).ranks & gone
                    if any(self._ranks[r].leaving or self._picture.shut(r, group) for r in absent):
                        yield step

    def deserters(self, stuck: dict[int, list[Step]]) -> set[int]:
        """Those who are gone and needed."""
        pairs = ((rank, step) for rank, steps in stuck.items() for step in steps)
        return {
            r for rank, step in pairs for r in self.need(rank, step).ranks & self.gone(step.group)
        }

    def cycle(self, stuck: dict[int, list[Step]]) -> list[tuple[int, Step]]:
        """Ranks that each wait for the next, and the last for the first."""
        path: dict[int, Step] = {}
        rank = min(stuck)
        while rank not in path:
            edges = [
                (other == rank, other, at)
                for at, step in enumerate(stuck[rank])
                for other in self.need(rank, step).ranks & stuck.keys()
            ]
            _, following, at = min(edges)
            path[rank], rank = stuck[rank][at], following
        return list(path.items())[list(path).index(rank) :]

    def waiting(self, seconds: float) -> list[int]:
        """The ranks that have waited so long. A thread that only listens does not count."""
        return [
            rank
            for rank, known in self._ranks.items()
            if self._now - known.since >= seconds
            and any(known.blocked or wait.main or _is_collective(wait) for wait in known.waits)
        ]

    def awaited(self, waiting: Iterable[int]) -> set[int]:
        """The ranks at the far ends of these ranks' chains of waits."""
        seen = set(frontier := list(waiting))
        needed: set[int] = set()
        while frontier:
            rank = frontier.pop()
            for step in (step for wait in self._ranks[rank].waits for step in wait.steps):
                needed |= (others := self.need(rank, step).ranks - {rank})
                frontier += others - seen
                seen |= others
        return needed - set(self.waiting(0))


def _is_collective(wait: Wait) -> bool:
    return all(step.kind in ("whole", "rooted") for step in wait.steps)


def _meeting(rows: list[tuple[int, int, int]], peer: int, tag: int) -> int:
    """The count of rows that may fit a peer and a tag."""
    return sum(n for p, t, n in rows if p in (peer, ANY) and (tag == ANY or t in (tag, ANY)))


def _within(rows: list[tuple[int, int, int]], peer: int, tag: int) -> int:
    """The count of rows that are sure to fit them."""
    return sum(n for p, t, n in rows if peer in (p, ANY) and tag in (t, ANY))
