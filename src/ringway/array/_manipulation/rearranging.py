"""Reverse, rotate and roll the elements."""

import itertools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ringway.array._base.ndarray import ndarray
from ringway.array._creation.filled import empty_like
from ringway.array._creation.transfer import asarray, asnumpy
from ringway.array._kernels import copying
from ringway.array._manipulation.views import moveaxis, swapaxes


def flip(a: Any, axis: Any = None) -> ndarray:
    """A view with the given axes reversed, or all of them."""
    a = asarray(a)
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    return a[tuple(slice(None, None, -1 if k in axes else 1) for k in range(a.ndim))]


def fliplr(a: Any) -> ndarray:
    """A view with the second axis reversed."""
    return flip(a, 1)


def flipud(a: Any) -> ndarray:
    """A view with the first axis reversed."""
    return flip(a, 0)


def rot90(a: Any, k: int = 1, axes: Any = (0, 1)) -> ndarray:
    """A view turned by `k` right angles, from the first of `axes` towards the second."""
    a, k = asarray(a), operator.index(k) % 4
    if len(axes) != 2:
        raise ValueError(f"rot90 needs two axes, not {axes}")
    first, second = normalize_axis_tuple(axes, a.ndim)
    flipped = flip(a, [(), second, (first, second), first][k])
    return swapaxes(flipped, first, second) if k % 2 else flipped


def rollaxis(a: Any, axis: int, start: int = 0) -> ndarray:
    """A view with `axis` moved to just before the axis that was at `start`."""
    a = asarray(a)
    axis = normalize_axis_index(axis, a.ndim)
    start = start if start == a.ndim else normalize_axis_index(start, a.ndim, "start")
    return moveaxis(a, axis, start - (start > axis))


def roll(a: Any, shift: Any, axis: Any = None) -> ndarray:
    """A copy shifted along axes, or as if flat. What leaves one end enters at the other."""
    a = asarray(a)
    if axis is None:
        return roll(a.reshape(-1), shift, 0).reshape(a.shape)
    pairs = np.broadcast(asnumpy(shift), normalize_axis_tuple(axis, a.ndim, allow_duplicate=True))
    if pairs.ndim > 1:
        raise ValueError(f"shift must be a number or a sequence of them, not {shift!r}")
    shifts = [0] * a.ndim
    for by, along in pairs:
        shifts[along] += int(by)
    moves = []
    for length, by in zip(a.shape, shifts, strict=True):
        by %= length or 1
        halves = [(slice(by, None), slice(-by)), (slice(by), slice(-by, None))]
        moves.append(halves if by else [(slice(None), slice(None))])
    result = empty_like(a)
    for move in itertools.product(*moves):
        copying.assign(result[tuple(to for to, _ in move)], a[tuple(source for _, source in move)])
    return result
