"""All-reduce, in place on buffer 0. The sum is divided by `divisor` where it is completed."""

from ringway._collectives.schedules.model import (
    Place,
    Receive,
    Ring,
    Schedule,
    Send,
    Span,
    Step,
    greeting,
    repeated,
)


def ring(place: Place, count: int, piece: int, divisor: int) -> Schedule:
    """For large buffers: 2(n-1) steps a segment, and 2(n-1)/n of the buffer over each link.

    A segment has one chunk a rank. Each chunk goes once round the ring, collecting every rank's
    share, and once more to hand out the result. A segment is finished while it is still in cache.
    """
    chunks = _chunks(place.ring.size, count, piece)
    return repeated(_twice_round(place.ring, chunks, divisor), count, piece, len(chunks))


def doubling(place: Place, count: int, piece: int, divisor: int) -> Schedule:
    """For small buffers: about log2(n) steps, each of which exchanges the whole buffer."""
    opening = greeting(place) if place.ring.size > 2 else []
    return repeated(opening + _exchanges(place.ring, Span(0, 0, count), divisor), count, piece)


def two_level_ring(place: Place, count: int, piece: int, divisor: int) -> Schedule:
    """For large buffers on h hosts: 2(h-1)/h of the buffer leaves each host.

    The first m ranks of a host are its owners, where m is the size of the smallest host. Each
    owns h chunks of a segment. It collects them from its host, all-reduces them round a ring
    with the other hosts' owners of the same chunks, and hands them back.
    """
    host, share = place.host, len(place.hosts)
    owners = min(map(len, place.hosts))
    chunks = _chunks(owners * share, count, piece)
    owned = [chunks[i * share : (i + 1) * share] for i in range(host.size)]
    mine = owned[host.at]

    collect, hand_back = [], []
    for distance in range(1, host.size):
        ahead, behind = host.rank(distance), host.rank(-distance)
        theirs = owned[host.position(distance)]
        for i in range(share):
            collect.append(
                Step(
                    Send(ahead, theirs[i]) if theirs else None,
                    Receive(behind, mine[i], mine[i]) if mine else None,
                )
            )
            hand_back.append(
                Step(
                    Send(behind, mine[i]) if mine else None,
                    Receive(ahead, theirs[i]) if theirs else None,
                )
            )
    between = _twice_round(place.across(), mine, divisor) if mine else []
    return repeated(greeting(place) + collect + between + hand_back, count, piece, len(chunks))


def two_level_doubling(place: Place, count: int, piece: int, divisor: int) -> Schedule:
    """For small buffers on h hosts: each host's first rank stands for it in log2(h) exchanges."""
    whole = Span(0, 0, count)
    leader, *others = place.host.ranks
    if place.rank == leader:
        steps = [Step(receive=Receive(other, whole, whole)) for other in others]
        steps += _exchanges(place.across(), whole, divisor)
        steps += [Step(Send(other, whole)) for other in others]
    else:
        steps = [Step(Send(leader, whole)), Step(receive=Receive(leader, whole))]
    return repeated(greeting(place) + steps, count, piece)


def _chunks(number: int, count: int, piece: int) -> list[Span]:
    return [Span(0, min(i * piece, count), count) for i in range(number)]


def _twice_round(ring: Ring, chunks: list[Span], divisor: int) -> list[Step]:
    ahead, behind, lap = ring.rank(1), ring.rank(-1), ring.size - 1
    steps = []
    for hop in range(1, 2 * lap + 1):
        leaving, arriving = chunks[ring.position(-hop)], chunks[ring.position(-hop - 1)]
        operand = arriving if hop <= lap else None
        receive = Receive(behind, arriving, operand, divisor if hop == lap else 1)
        steps.append(Step(Send(ahead, leaving), receive))
    return steps


def _exchanges(ring: Ring, whole: Span, divisor: int) -> list[Step]:
    """Ranks 1, 2, 4... apart swap and reduce. Those beyond a power of two act through a partner."""
    core = 1 << (ring.size.bit_length() - 1)
    if ring.at >= core:
        partner = ring.ranks[ring.at - core]
        return [Step(Send(partner, whole)), Step(receive=Receive(partner, whole))]
    steps = []
    for bit in range(core.bit_length() - 1):
        partner, last = ring.ranks[ring.at ^ 1 << bit], 2 << bit == core
        receive = Receive(partner, whole, whole, divisor if last else 1)
        steps.append(Step(Send(partner, whole), receive))
    if ring.at + core < ring.size:
        partner = ring.ranks[ring.at + core]
        return [Step(receive=Receive(partner, whole, whole)), *steps, Step(Send(partner, whole))]
    return steps
