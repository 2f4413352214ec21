"""Where an array's elements lie. Steps count elements, where NumPy's strides count bytes."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from ringway.array._base import pool
from ringway.array._base.context import Context
from ringway.array._base.dtypes import DType

Shape = tuple[int, ...]
MOST_AXES = 64


class Layout:
    """Equal layouts are nearly always one object, so a launch finds its plan by their identity."""

    __slots__ = (
        *("bytes_to_hold", "c_contiguous", "context", "dtype", "f_contiguous"),
        *("reach", "shape", "size", "steps"),
    )

    def __init__(self, context: Context, dtype: DType, shape: Shape, steps: Shape) -> None:
        if len(shape) > MOST_AXES:
            raise ValueError(f"an array has at most {MOST_AXES} dimensions, not {len(shape)}")
        self.context, self.dtype, self.shape, self.steps = context, dtype, shape, steps
        self.size = math.prod(shape)
        self.c_contiguous = not self.size or _is_dense(shape[::-1], steps[::-1])
        self.f_contiguous = not self.size or _is_dense(shape, steps)
        spans = [(n - 1) * step * dtype.itemsize for n, step in zip(shape, steps, strict=True)]
        # The bytes that it spans, counted from its first element.
        self.reach = (
            (sum(s for s in spans if s < 0), sum(s for s in spans if s > 0) + dtype.itemsize)
            if self.size
            else (0, 0)
        )
        needed = self.reach[1]
        self.bytes_to_hold = max(
            needed, min(pool.rounded(needed), context.abilities.largest_buffer)
        )


def _is_dense(shape: Shape, steps: Shape) -> bool:
    expected = 1
    for length, step in zip(shape, steps, strict=True):
        if length != 1 and step != expected:
            return False
        expected *= length
    return True


@functools.lru_cache(maxsize=16384)
def strided(context: Context, dtype: DType, shape: Shape, steps: Shape) -> Layout:
    return Layout(context, dtype, shape, steps)


@functools.lru_cache(maxsize=4096)
def dense(context: Context, dtype: DType, shape: Shape) -> Layout:
    return strided(context, dtype, shape, dense_steps(shape))


def dense_steps(shape: Shape, axes: Sequence[int] | None = None) -> Shape:
    """`axes` go from the outermost in memory to the innermost. The default is C's order."""
    steps, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if axes is None else axes):
        steps[axis] = step
        step *= max(1, shape[axis])
    return tuple(steps)


def axes_in(order: str | None, ndim: int, like: Layout | None = None) -> Sequence[int]:
    """The axes from the outermost to the innermost, for NumPy's `order`."""
    order = "C" if order is None else str(order).upper()
    if order not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be 'C', 'F', 'A' or 'K', not {order!r}")
    if like is not None and order in "AK" and not like.c_contiguous:
        if like.f_contiguous:
            order = "F"
        elif order == "K" and ndim == len(like.shape):
            return sorted(range(ndim), key=lambda axis: -abs(like.steps[axis]))
    return range(ndim)[::-1] if order == "F" else range(ndim)


def axes_among(order: str | None, shape: Shape, operands: Sequence[Layout]) -> Sequence[int]:
    """As `axes_in`, for a result of several operands. Where they disagree, C's order holds."""
    order = "K" if order is None else str(order).upper()
    if order == "A" and all(operand.f_contiguous for operand in operands):
        order = "F"
    if order != "K":
        return axes_in(order, len(shape))
    steps = [broadcast_steps(operand, shape) for operand in operands]
    axes: list[int] = []
    for axis in range(len(shape)):
        place = axis
        for earlier, other in reversed(list(enumerate(axes))):
            outside = {abs(s[axis]) > abs(s[other]) for s in steps if s[axis] and s[other]}
            if False in outside:
                break
            if outside:
                place = earlier
        axes.insert(place, axis)
    return axes


def integers(given: Any) -> Shape:
    """From one integer, or from several."""
    several = isinstance(given, Iterable) and getattr(given, "ndim", None) != 0
    return tuple(map(operator.index, given if several else [given]))


def checked_shape(given: Any) -> Shape:
    shape = integers(given)
    if any(length < 0 for length in shape):
        raise ValueError(f"negative dimensions are not allowed, as in {shape}")
    return shape


def broadcast_shape(*shapes: Shape) -> Shape:
    ndim = max(map(len, shapes), default=0)
    padded = [(1,) * (ndim - len(shape)) + shape for shape in shapes]
    lengths = [set(column) - {1} for column in zip(*padded, strict=True)]
    if any(len(choice) > 1 for choice in lengths):
        listed = " ".join(map(str, filter(None, shapes)))  # A scalar is never at fault.
        raise ValueError(f"operands could not be broadcast together with shapes {listed}")
    return tuple(max(choice, default=1) for choice in lengths)


def broadcast_steps(layout: Layout, shape: Shape) -> Shape:
    added = len(shape) - len(layout.shape)
    if added < 0 or any(n not in (1, m) for n, m in zip(layout.shape, shape[added:], strict=True)):
        raise ValueError(f"could not broadcast an array of shape {layout.shape} to {shape}")
    own = zip(layout.shape, layout.steps, strict=True)
    return (0,) * added + tuple(0 if length == 1 else step for length, step in own)


def collapse(shape: Sequence[int], steps: Sequence[Sequence[int]]) -> tuple[Shape, list[Shape]]:
    """Drop axes of length 1, and join the neighbours that every operand walks as one."""
    lengths: list[int] = []
    kept: list[list[int]] = [[] for _ in steps]
    for axis, length in enumerate(shape):
        if length == 1:
            continue
        pairs = list(zip(kept, steps, strict=True))
        if lengths and all(new[-1] == old[axis] * length for new, old in pairs):
            lengths[-1] *= length
            for new, old in pairs:
                new[-1] = old[axis]
        else:
            lengths.append(length)
            for new, old in pairs:
                new.append(old[axis])
    return tuple(lengths), [tuple(new) for new in kept]


def reshaped_steps(layout: Layout, shape: Shape) -> Shape | None:
    """The steps that show the same elements, in C's order, in another shape. None if none do."""
    if layout.c_contiguous:
        return dense_steps(shape)
    runs, (run_steps,) = collapse(layout.shape, [layout.steps])
    pending = list(zip(runs, run_steps, strict=True))
    steps, left, step = [], 1, 1
    for length in reversed(shape):
        if left == 1 and length != 1:
            left, step = pending.pop()
        if left % length:
            return None
        steps.append(step)
        left, step = left // length, step * length
    return tuple(steps[::-1])
