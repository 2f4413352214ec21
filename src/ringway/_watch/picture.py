"""What the hub knows of each rank and each group."""

from dataclasses import dataclass, field

from ringway._watch.messages import Book, Card, Leaving, Mail, State, Step, Verdict, Wait, name

MOST_MARKS = 4096


@dataclass
class Known:
    """The latest news of one rank. Times are on the hub's clock."""

    books: dict[str, Book] = field(default_factory=dict)
    history: dict[str, list[Step]] = field(default_factory=dict)  # From the last survey.
    waits: list[Wait] = field(default_factory=list)
    blocked: bool = False
    since: float = 0.0  # When its waits last changed.
    calls: int = 0
    leaving: Leaving | None = None
    left_at: float = 0.0
    exited: bool = False
    doom: Verdict | None = None
    stack: str = ""
    handling: str = ""
    answered: bool = False  # The latest survey.

    def count(self, group: str) -> int:
        """The making of a group is its collective 0."""
        return self.books[group].count if group in self.books else -1

    def steps(self, group: str) -> list[Step]:
        """The calls that are known in full, oldest first."""
        book = self.books.get(group)
        return [*self.history.get(group, ()), *((book.recent if book else None) or ())]

    def mail(self, group: str) -> Mail:
        return (self.books[group].mail if group in self.books else None) or Mail()


class Picture:
    def __init__(self, cards: dict[int, Card]) -> None:
        self.cards = cards
        self.ranks = {rank: Known() for rank in cards}
        self.members: dict[str, list[int]] = {}
        self.disputed: dict[str, tuple[int, int]] = {}  # Two ranks whose digests have differed.
        self.incomparable: set[str] = set()
        self.last_call_at = 0.0
        self._marks: dict[str, dict[int, tuple[int, int]]] = {}  # By count: a digest and whose.

    def name(self, rank: int) -> str:
        return name(rank, self.cards[rank].host, self.cards[rank].pid)

    def on_hosts(self, leaders: list[int]) -> list[int]:
        """All ranks of the hosts that these lead."""
        return [rank for rank, card in self.cards.items() if card.leader in leaders]

    def update(self, rank: int, state: State, now: float) -> None:
        known = self.ranks[rank]
        if (state.waits, state.blocked) != (known.waits, known.blocked):
            known.waits, known.blocked, known.since = state.waits, state.blocked, now
        if state.stack is not None:
            known.stack, known.handling, known.answered = state.stack, state.handling, True
        if state.calls is not None:  # Otherwise it is the sentry's word for a rank that gave none.
            if state.calls != known.calls:
                known.calls, self.last_call_at = state.calls, now
            if not known.leaving:
                known.left_at = now
            known.leaving, known.doom = state.leaving, state.doom
        for group, book in state.books.items():
            self._enter(rank, group, book)

    def _enter(self, rank: int, group: str, book: Book) -> None:
        if book.members and group not in self.members:
            self.members[group] = [member for run in book.members for member in range(*run)]
        if group not in self.members or book.count < self.ranks[rank].count(group):
            return
        book.mail = book.mail or self.ranks[rank].mail(group)
        self.ranks[rank].books[group] = book
        if book.recent and len(book.recent) > 1:
            self.ranks[rank].history[group] = book.recent

        if not book.comparable:
            self.incomparable.add(group)
        marks = self._marks.setdefault(group, {})
        for count, digest in () if group in self.incomparable else book.marks.items():
            theirs, other = marks.setdefault(count, (digest, rank))
            if theirs != digest:
                self.disputed.setdefault(group, (other, rank))
        if len(marks) > MOST_MARKS:
            self._marks[group] = dict(list(marks.items())[MOST_MARKS // 2 :])

        def settled(member: int) -> bool:
            return self.shut(member, group) and self.ranks[member].count(group) == book.count

        if book.closed and group not in self.disputed and all(map(settled, self.members[group])):
            del self._marks[group]
            for member in self.members.pop(group):
                del self.ranks[member].books[group]
                self.ranks[member].history.pop(group, None)

    def shut(self, rank: int, group: str) -> bool:
        """Whether that rank has destroyed its end of the group."""
        book = self.ranks[rank].books.get(group)
        return book is not None and book.closed

    def has_left(self, rank: int) -> bool:
        return self.ranks[rank].exited or self.ranks[rank].leaving is not None
