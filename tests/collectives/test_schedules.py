# ruff: noqa: B023 (`run` calls each function at once, within the turn of the loop that made it)
import pytest
from collectives.symbolic import Value, initial, simulate
from hypothesis import given
from hypothesis import strategies as st
from support.tools import slow

from ringway._collectives.calls import Call
from ringway._collectives.schedules import all_reduce, blocks, choice, rooted
from ringway._collectives.schedules.model import Place, Receive, Send, Span, Step, repeated

SIZES = [[*range(1, 18), 31, 32, 33, 64], slow(range(18, 64)), slow([1024])]
every_size = pytest.mark.parametrize("sizes", SIZES, ids=["some to 64", "18-63", "1024"])


def layout(size):
    """Several uneven hosts, whose ranks are not side by side."""
    count = min(size, max(2, round(size**0.5)))
    return [list(range(first, size, count)) for first in range(count)]


def run(size, make, lengths, hosts=None):
    """`lengths(rank)` gives the rank's buffers."""
    places = [Place(rank, hosts or layout(size)) for rank in range(size)]
    schedules = [make(place) for place in places]
    for place, schedule in zip(places, schedules, strict=True):
        if size > 1:
            send, receive = schedule.steps[0]
            assert (send.to, receive.source) == (place.ring.rank(1), place.ring.rank(-1))
    memories = [
        {buffer: initial(rank, buffer, count) for buffer, count in enumerate(lengths(rank))}
        for rank in range(size)
    ]
    return memories, simulate(schedules, memories)


def total(size, buffer, count):
    return [Value((1 << size) - 1, (buffer, i), size) for i in range(count)]


def uneven(size):
    return [(3, 0, 1, 2)[rank % 4] for rank in range(size)]


@every_size
@pytest.mark.parametrize("name", ["ring", "doubling", "two_level_ring", "two_level_doubling"])
def test_all_reduce(name, sizes):
    for size in sizes:
        count = 3 if "doubling" in name else size + size // 3 + 1
        algorithm = getattr(all_reduce, name)
        memories, _ = run(size, lambda p: algorithm(p, count, 1, size), lambda _: [count])
        assert all(memory[0] == total(size, 0, count) for memory in memories)


@every_size
@pytest.mark.parametrize("tree", [rooted.binomial, rooted.chain])
def test_broadcast_and_reduce(tree, sizes):
    for size in sizes:
        for root in {0, size // 3, size - 1}:
            memories, _ = run(
                size, lambda p: rooted.broadcast(p, tree(p, root), 5, 2), lambda _: [5]
            )
            assert all(memory[0] == initial(root, 0, 5) for memory in memories)
            memories, _ = run(
                size, lambda p: rooted.reduce(p, tree(p, root), 5, 2, size), lambda _: [5]
            )
            for rank, memory in enumerate(memories):
                assert memory[0] == (total(size, 0, 5) if rank == root else initial(rank, 0, 5))


@every_size
def test_gather_and_scatter(sizes):
    for size in sizes:
        root = size // 2

        def lengths(rank):
            return [3 * (rank == root)] * size + [3]

        memories, _ = run(size, lambda p: rooted.gather(p, root, 3, 2), lengths)
        assert all(memories[root][rank] == initial(rank, size, 3) for rank in range(size))
        memories, _ = run(size, lambda p: rooted.scatter(p, root, 3, 2), lengths)
        assert all(memories[rank][size] == initial(root, rank, 3) for rank in range(size))


@every_size
@pytest.mark.parametrize("direct", [True, False])
def test_all_gather(direct, sizes):
    for size in sizes:
        counts = uneven(size)
        memories, _ = run(
            size,
            lambda p: blocks.all_gather(p, counts, 2, direct=direct),
            lambda r: [*counts, counts[r]],
        )
        expected = [initial(rank, size, counts[rank]) for rank in range(size)]
        assert all([memory[rank] for rank in range(size)] == expected for memory in memories)


@every_size
@pytest.mark.parametrize("algorithm", [blocks.direct_reduce_scatter, blocks.ring_reduce_scatter])
def test_reduce_scatter_sends_each_block_once_and_keeps_the_inputs(algorithm, sizes):
    for size in sizes:
        counts = uneven(size)
        memories, traffic = run(
            size, lambda p: algorithm(p, counts, 2, size), lambda r: [*counts, counts[r]]
        )
        assert sum(traffic.values()) == (size - 1) * sum(counts)
        for rank, memory in enumerate(memories):
            assert memory[size] == total(size, rank, counts[rank])
            assert all(memory[i] == initial(rank, i, counts[i]) for i in range(size))


@every_size
def test_all_to_all(sizes):
    def length(sender, receiver):
        return (sender + 2 * receiver) % 3 + 3 * (sender == 1)

    for size in sizes:

        def counts(rank):
            return [length(r, rank) for r in range(size)] + [length(rank, r) for r in range(size)]

        memories, _ = run(size, lambda p: blocks.all_to_all(p, counts(p.rank), 2), counts)
        for rank, memory in enumerate(memories):
            assert all(memory[r] == initial(r, size + rank, length(r, rank)) for r in range(size))


@every_size
def test_no_rank_leaves_a_barrier_before_all_have_entered(sizes):
    for size in sizes:
        run(size, blocks.barrier, lambda _: [])
        heard = [1 << rank for rank in range(size)]
        schedules = [blocks.barrier(Place(rank, layout(size))) for rank in range(size)]
        for steps in zip(*(schedule.steps for schedule in schedules), strict=True):
            heard = [heard[rank] | heard[step.receive.source] for rank, step in enumerate(steps)]
        assert set(heard) == {(1 << size) - 1}


def test_two_levels_send_less_between_hosts_than_the_ring():
    hosts = [[0, 1, 2, 3], [4, 5, 6, 7]]

    def leaving(algorithm):
        _, traffic = run(8, lambda p: algorithm(p, 64, 4, 1), lambda _: [64], hosts)
        return sum(count for (a, b), count in traffic.items() if a < 4 <= b)

    assert (leaving(all_reduce.two_level_ring), leaving(all_reduce.ring)) == (64, 112)


@given(
    st.lists(st.integers(0, 3), min_size=1, max_size=9),
    st.integers(0, 300),
    st.sampled_from(["auto", "ring", "doubling", "two-level"]),
)
def test_the_chosen_all_reduce_is_right_on_any_layout(homes, count, algorithm):
    size = len(homes)
    hosts = [[rank for rank in range(size) if homes[rank] == home] for home in dict.fromkeys(homes)]
    call, tuning = (
        Call("all_reduce", "float64", 8, (count,), "avg"),
        choice.Tuning(64, 80, algorithm),
    )
    memories, _ = run(size, lambda p: choice.schedule(call, p, tuning), lambda _: [count], hosts)
    assert all(memory[0] == total(size, 0, count) for memory in memories)


@pytest.mark.parametrize("size", [2, 64, 1024])
def test_a_schedule_and_its_segments_stay_small_for_a_huge_tensor(size):
    call = Call("all_reduce", "float32", 4, (1 << 36,), "sum")
    schedule = choice.schedule(call, Place(0, [[rank] for rank in range(size)]), choice.NETWORK)
    assert len(schedule.steps) == 2 * (size - 1)
    assert schedule.stride * 4 <= choice.LARGEST_SEGMENT


def test_the_checker_sees_a_deadlock_and_a_double_count():
    whole = Span(0, 0, 1)

    def check(steps):
        memories = [{0: initial(rank, 0, 1)} for rank in (0, 1)]
        simulate([repeated(steps(1 - rank), 1, 1) for rank in (0, 1)], memories)

    with pytest.raises(AssertionError, match="deadlock"):
        check(lambda peer: [Step(Send(peer, whole)), Step(receive=Receive(peer, whole))])
    with pytest.raises(AssertionError, match="twice"):
        check(lambda peer: [Step(Send(peer, whole), Receive(peer, whole, whole))] * 2)
