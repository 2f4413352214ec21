"""Where gradients are fused and sliced, and in which order the slices leave.

An element's place in its slice decides in which order the ranks' values are summed. So the buckets
and slices follow from the parameters' sizes alone. Their order changes no bit.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

KIB = 1 << 10
# A call has a fixed cost, so a model gets about this many slices, whatever its size.
SLICES = 8
SMALLEST_SLICE, LARGEST_SLICE = 256 * KIB, 32 << 20
# A gradient below this size is never worth a call of its own.
SMALL = 32 * KIB
# The forward pass is about a third of a step's computation, so it can hide a third of the bytes.
HELD_SHARE = 1 / 3


class Size(NamedTuple):
    length: int
    itemsize: int
    kind: Hashable  # Only gradients of one kind can share a bucket.


class Slice(NamedTuple):
    bucket: int
    start: int
    stop: int


@dataclass
class Bucket:
    """Gradients that lie end to end in one tensor, and leave when all are there."""

    itemsize: int
    length: int = 0
    starts: dict[int, int] = field(default_factory=dict)  # By the parameter's number.
    slices: list[Slice] = field(default_factory=list)


@dataclass
class _Filling:
    bucket: Bucket
    limit: int
    small: int = 0  # The bytes of its small gradients, which may go beyond the limit once more.

    def has_room(self, size: int) -> bool:
        held = self.bucket.length * self.bucket.itemsize
        if size < SMALL:
            return self.small + size <= self.limit
        return held < SMALL or held + size <= self.limit

    def add(self, number: int, length: int) -> None:
        self.bucket.starts[number] = self.bucket.length
        self.bucket.length += length
        if (size := length * self.bucket.itemsize) < SMALL:
            self.small += size


class Order(NamedTuple):
    early: list[Slice]  # Each leaves when it is ready and all before it have left.
    late: list[Slice]  # These leave when the backward pass has ended.


def buckets(sizes: dict[int, Size], *, sliced: bool) -> list[Bucket]:
    """`sizes` and the result begin with the first layer.

    Nothing can hide the first layers' gradients, so buckets start small and double.
    """
    total = sum(size.length * size.itemsize for size in sizes.values())
    most = min(max(total // SLICES, SMALLEST_SLICE), LARGEST_SLICE)
    made: list[Bucket] = []
    filling: dict[Hashable, _Filling] = {}
    before = 0
    for number, (length, itemsize, kind) in sizes.items():
        size = length * itemsize
        current = filling.get(kind)
        alone = size > most / 2  # It then need not be copied to its bucket.
        if current is None or alone or not current.has_room(size):
            current = _Filling(Bucket(itemsize), min(max(before, 2 * SMALL), most))
            made.append(current.bucket)
            if not alone:
                filling[kind] = current
        current.add(number, length)
        before += size
    for index, bucket in enumerate(made):
        count = max(1, bucket.length * bucket.itemsize // most) if sliced else 1
        cuts = [bucket.length * i // count for i in range(count + 1)]
        bucket.slices = [Slice(index, *ends) for ends in pairwise(cuts)]
    return made


def order(plan: Sequence[Bucket], readiness: Sequence[int], *, hold: bool) -> Order:
    """`readiness` says how late in the backward pass each bucket is complete.

    With `hold`, some slices wait for the next forward pass and then leave first layers first. A
    slice is held only if enough layers come before its own to hide it.
    """
    forward = sorted(range(len(plan)), key=lambda index: -readiness[index])
    held: list[Slice] = []
    allowance = 0.0
    for index in forward if hold else ():
        bucket = plan[index]
        for piece in bucket.slices:
            if (size := (piece.stop - piece.start) * bucket.itemsize) <= allowance:
                held.append(piece)
                allowance -= size
        allowance += bucket.length * bucket.itemsize * HELD_SHARE
    first = [piece for index in forward[:1] for piece in plan[index].slices]
    skipped = {*first, *held}
    rest = (piece for index in reversed(forward) for piece in plan[index].slices)
    return Order([piece for piece in rest if piece not in skipped], first + held)
