"""Collectives in which every rank has a block for, or from, every other. All take n-1 steps.

Sent directly, no block waits for another. Sent round the ring, each enters a host only once.
"""

from collections.abc import Sequence

from ringway._collectives.schedules.model import (
    Place,
    Receive,
    Schedule,
    Send,
    Span,
    Step,
    copy,
    repeated,
    signal,
)


def all_gather(place: Place, counts: Sequence[int], piece: int, *, direct: bool) -> Schedule:
    ring, blocks = place.ring, _blocks(counts)
    own = Span(ring.size, 0, counts[place.rank])
    steps = []
    for hop in range(1, ring.size):
        distance = hop if direct else 1
        leaving = own if direct or hop == 1 else blocks[ring.rank(1 - hop)]
        receive = Receive(ring.rank(-distance), blocks[ring.rank(-hop)])
        steps.append(Step(Send(ring.rank(distance), leaving), receive))
    return repeated([*steps, copy(blocks[place.rank], own)], max(counts), piece)


def direct_reduce_scatter(
    place: Place, counts: Sequence[int], piece: int, divisor: int
) -> Schedule:
    ring, blocks = place.ring, _blocks(counts)
    own = Span(ring.size, 0, counts[place.rank])
    steps = []
    for hop in range(1, ring.size):
        so_far, last = blocks[place.rank] if hop == 1 else own, hop == ring.size - 1
        receive = Receive(ring.rank(-hop), own, so_far, divisor if last else 1)
        steps.append(Step(Send(ring.rank(hop), blocks[ring.rank(hop)]), receive))
    return repeated(steps or [copy(own, blocks[place.rank])], max(counts), piece)


def ring_reduce_scatter(place: Place, counts: Sequence[int], piece: int, divisor: int) -> Schedule:
    """Partial results pass through two slots of scratch in turn, so the inputs do not change."""
    ring, blocks = place.ring, _blocks(counts)
    own = Span(ring.size, 0, counts[place.rank])
    leaving = blocks[ring.rank(-1)]
    steps = []
    for hop in range(1, ring.size):
        block, last = blocks[ring.rank(-hop - 1)], hop == ring.size - 1
        into = own if last else block._replace(buffer=-1 - hop % 2)
        receive = Receive(ring.rank(-1), into, block, divisor if last else 1)
        steps.append(Step(Send(ring.rank(1), leaving), receive))
        leaving = into
    return repeated(steps or [copy(own, blocks[place.rank])], max(counts), piece)


def all_to_all(place: Place, counts: Sequence[int], piece: int) -> Schedule:
    """Ranks may have different numbers of rounds: a pair falls silent once its block is through."""
    ring, blocks = place.ring, _blocks(counts)
    outputs, inputs = blocks[: ring.size], blocks[ring.size :]
    steps = []
    for hop in range(1, ring.size):
        ahead, behind = ring.rank(hop), ring.rank(-hop)
        steps.append(Step(Send(ahead, inputs[ahead]), Receive(behind, outputs[behind])))
    return repeated([*steps, copy(outputs[place.rank], inputs[place.rank])], max(counts), piece)


def barrier(place: Place) -> Schedule:
    """After signals over distances 1, 2, 4..., each rank has heard of every other."""
    ring = place.ring
    return repeated([signal(ring, 1 << i) for i in range((ring.size - 1).bit_length())], 0, 1)


def _blocks(counts: Sequence[int]) -> list[Span]:
    return [Span(buffer, 0, count) for buffer, count in enumerate(counts)]
