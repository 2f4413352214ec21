"""Collectives that start or end at one rank."""

from collections.abc import Sequence
from typing import NamedTuple

from ringway._collectives.schedules.model import (
    Place,
    Receive,
    Schedule,
    Send,
    Span,
    Step,
    copy,
    greeting,
    repeated,
)


class Node(NamedTuple):
    """A rank's place in a tree."""

    parent: int | None
    children: list[int]


def binomial(place: Place, root: int) -> Node:
    """For small buffers: log2(n) levels. The child with the most below it comes first."""
    ranks, at = _from_root(place, root)
    lowest = at & -at or 1 << len(ranks).bit_length()
    below = (at + (lowest >> shift) for shift in range(1, lowest.bit_length()))
    return Node(ranks[at - lowest] if at else None, [ranks[i] for i in below if i < len(ranks)])


def chain(place: Place, root: int) -> Node:
    """For large buffers: pieces flow along the ring, so each link carries the buffer once."""
    ranks, at = _from_root(place, root)
    return Node(ranks[at - 1] if at else None, ranks[at + 1 : at + 2])


def broadcast(place: Place, node: Node, count: int, piece: int) -> Schedule:
    whole = Span(0, 0, count)
    steps = greeting(place)
    if node.parent is not None:
        steps.append(Step(receive=Receive(node.parent, whole)))
    steps += [Step(Send(child, whole)) for child in node.children]
    return repeated(steps, count, piece)


def reduce(place: Place, node: Node, count: int, piece: int, divisor: int) -> Schedule:
    """Only the root's buffer changes: other ranks keep their partial result in scratch."""
    so_far = Span(0, 0, count)
    total = so_far if node.parent is None else Span(-1, 0, count)
    steps = greeting(place)
    for child in reversed(node.children):
        last = node.parent is None and child == node.children[0]
        steps.append(Step(receive=Receive(child, total, so_far, divisor if last else 1)))
        so_far = total
    if node.parent is not None:
        steps.append(Step(Send(node.parent, so_far)))
    return repeated(steps, count, piece)


def gather(place: Place, root: int, count: int, piece: int) -> Schedule:
    own = Span(place.ring.size, 0, count)
    if place.rank == root:
        steps = [copy(Span(root, 0, count), own)]
        steps += [Step(receive=Receive(rank, Span(rank, 0, count))) for rank in _others(place)]
    else:
        steps = [Step(Send(root, own))]
    return repeated(greeting(place) + steps, count, piece)


def scatter(place: Place, root: int, count: int, piece: int) -> Schedule:
    own = Span(place.ring.size, 0, count)
    if place.rank == root:
        steps = [Step(Send(rank, Span(rank, 0, count))) for rank in _others(place)]
        steps.append(copy(own, Span(root, 0, count)))
    else:
        steps = [Step(receive=Receive(root, own))]
    return repeated(greeting(place) + steps, count, piece)


def _others(place: Place) -> Sequence[int]:
    return _from_root(place, place.rank)[0][1:]


def _from_root(place: Place, root: int) -> tuple[list[int], int]:
    """The ring from the root on, and this rank's position in that."""
    ring = place.ring
    start = ring.ranks.index(root)
    return [*ring.ranks[start:], *ring.ranks[:start]], ring.position(-start)
