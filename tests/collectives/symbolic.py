"""Run schedules on symbols, with no buffering at all between the ranks."""

from collections import deque
from typing import NamedTuple


class Value(NamedTuple):
    """The sum over `ranks`, a bit mask, of their element `origin`, divided by `divisor`."""

    ranks: int
    origin: tuple[int, int]
    divisor: int = 1


def initial(rank, buffer, count):
    return [Value(1 << rank, (buffer, i)) for i in range(count)]


def _combine(a, b, divisor):
    assert a.origin == b.origin, "different elements are reduced"
    assert not a.ranks & b.ranks, "a rank's share is counted twice"
    assert a.divisor == b.divisor == 1, "a sum is divided before it is complete"
    return Value(a.ranks | b.ranks, a.origin, divisor)


def _rank(schedule, memory):
    """Yields each step's message and source, and is sent what arrives."""
    for buffer in (-1, -2):
        memory[buffer] = [None] * schedule.piece

    def locate(span, number):
        start = span.start + number * schedule.stride
        size = max(0, min(schedule.piece, span.stop - start))
        if size == 0:
            return [], slice(0, 0)
        assert start + size <= (number + 1) * schedule.stride, "a span leaves its round's window"
        start = 0 if span.buffer < 0 else start
        assert start + size <= len(memory[span.buffer])
        return memory[span.buffer], slice(start, start + size)

    def load(span, number):
        buffer, where = locate(span, number)
        return buffer[where]

    for number in range(schedule.rounds):
        for send, receive in schedule.steps:
            message = source = None
            if send and ((values := load(send.span, number)) or number == 0):
                message = (send.to, (send.span.stop - send.span.start, values))
            if receive:
                buffer, where = locate(receive.into, number)
                source = receive.source if where.stop or number == 0 else None
            arrived = yield message, source
            if source is not None:
                length, values = arrived
                assert length == receive.into.stop - receive.into.start, "headers would differ"
                assert len(values) == where.stop - where.start
                if receive.operand:
                    pairs = zip(load(receive.operand, number), values, strict=True)
                    values = [_combine(a, b, receive.divisor) for a, b in pairs]
                buffer[where] = values
            elif receive and receive.source is None:
                buffer[where] = load(receive.operand, number)


def simulate(schedules, memories):
    """Changes `memories`, and returns how many elements each rank sent to each other."""
    programs = [_rank(*pair) for pair in zip(schedules, memories, strict=True)]
    size = len(programs)
    sending, source, arrived = [None] * size, [None] * size, [None] * size
    running, ready, traffic = set(range(size)), deque(range(size)), {}

    def deliver(sender):
        if sending[sender] and source[receiver := sending[sender][0]] == sender:
            arrived[receiver] = sending[sender][1]
            traffic[sender, receiver] = traffic.get((sender, receiver), 0) + len(
                arrived[receiver][1]
            )
            sending[sender] = source[receiver] = None
            ready.extend((sender, receiver))

    while ready:
        rank = ready.popleft()
        while rank in running and sending[rank] is None and source[rank] is None:
            try:
                sending[rank], source[rank] = programs[rank].send(arrived[rank])
            except StopIteration:
                running.remove(rank)
                break
            assert source[rank] != rank and (not sending[rank] or sending[rank][0] != rank)
            deliver(rank)
            if source[rank] is not None:
                deliver(source[rank])
    assert not running, f"deadlock among ranks {sorted(running)}"
    return traffic
