"""The judge against a simulation: random programs, looked at in random moments."""

from collections import Counter

from hypothesis import example, given, settings
from hypothesis import strategies as st

from ringway._watch import ledger
from ringway._watch.judge import Judge
from ringway._watch.ledger import Act, Ledger
from ringway._watch.messages import ANY, Card, Leaving, State, Terms, Wait
from ringway._watch.picture import Picture

RANKS = range(4)
GROUPS = {"all": [0, 1, 2, 3], "low": [0, 1], "odd": [1, 3], "high": [1, 2, 3]}

peers, tags = st.sampled_from(RANKS), st.integers(0, 1)
calls = st.one_of(
    st.tuples(st.just("whole"), st.sampled_from(list(GROUPS)), st.just(0)),
    st.tuples(st.just("send"), peers, tags),
    st.tuples(st.just("recv"), peers | st.just(ANY), tags | st.just(ANY)),
)


class Job:
    """A collective waits for all members, a send for nobody, and a receive for a message."""

    def __init__(self, programs):
        self.todo = [
            [call for call in program if call[0] != "whole" or rank in GROUPS[call[1]]]
            for rank, program in enumerate(programs)
        ]
        self.books = [
            {key: Ledger(key, members) for key, members in GROUPS.items() if rank in members}
            for rank in RANKS
        ]
        self.waits, self.mail = {}, Counter()

    def advance(self, rank):
        """Whether the rank could do anything."""
        if entry := self.waits.get(rank):
            book, number, act, _, _, peer, tag = entry
            if act.kind == "whole":
                if any(self.books[other][book.key].count < number for other in book.members):
                    return False
            else:
                fitting = [m for m in +self.mail if m[1] == rank and peer in (m[0], ANY)]
                if not (fitting := [m for m in fitting if tag in (m[2], ANY)]):
                    return False
                self.mail[fitting[0]] -= 1
            book.finished(self.waits.pop(rank))
        elif self.todo[rank]:
            kind, whom, tag = self.todo[rank].pop(0)
            act, books = Act.of(kind, kind), self.books[rank]
            if kind == "whole":
                self.waits[rank] = books[whom].collective(act, ("", 0))
                return True
            entry = books["all"].message(act, ("", 0), whom, tag)
            if kind == "send":
                self.mail[rank, whom, tag] += 1
            else:
                self.waits[rank] = entry
        else:
            return False
        return True

    def settle(self):
        while any([self.advance(rank) for rank in RANKS]):  # noqa: C419  Each gets a turn.
            pass

    def verdict(self):
        terms = Terms(0, 0, 0, None, False, False)
        picture = Picture({rank: Card("", 0, "", "", "", terms) for rank in RANKS})
        for rank, books in enumerate(self.books):
            state = State({k: b.book(first=True, recent=1, mail=True) for k, b in books.items()})
            state.calls = 0
            if entry := self.waits.get(rank):
                state.waits, state.blocked = [Wait([ledger.step(entry)])], True
            elif not self.todo[rank]:
                state.leaving = Leaving("ended")
            picture.update(rank, state, 0)
        judge = Judge(picture, 10)
        return judge, judge.stuck()


programs = st.lists(st.lists(calls, max_size=5), min_size=4, max_size=4)


@settings(max_examples=400)
@given(programs, st.lists(peers, max_size=30))
def test_a_rank_that_is_found_stuck_never_moves_again(programs, turns):
    job = Job(programs)
    for rank in turns:
        job.advance(rank)
    held = {rank: job.waits[rank] for rank in job.verdict()[1]}
    job.settle()
    assert all(job.waits.get(rank) is entry for rank, entry in held.items())


@settings(max_examples=400)
@given(programs)
@example([[("recv", (rank + 1) % 4, 0)] for rank in RANKS])
def test_every_rank_that_waits_for_ever_is_found(programs):
    """After a receive with a wildcard, counts cannot always tell which message was taken."""
    exact = [[c for c in p[:-1] if ANY not in c[1:]] + p[-1:] for p in programs]
    job = Job(exact)
    job.settle()
    judge, stuck = job.verdict()
    assert stuck.keys() == job.waits.keys()
    if stuck and not judge.deserters(stuck):
        cycle = judge.cycle(stuck)
        for (rank, step), (following, _) in zip(cycle, cycle[1:] + cycle[:1], strict=True):
            assert following in judge.need(rank, step).ranks
