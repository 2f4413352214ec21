"""powersgd: each matrix as the product of two thin ones, by a step of power iteration.

A rank's matrix M is its gradient plus its residual. It has a guess at the main directions of the
rows, from the step before. The first all-reduce sums the `left` factors, M times the guess, along
with the parts that are sent whole. Each rank then finds the `right` factor with which that left
factor best gives its own M, and the second all-reduce sums those.

The usual algorithm makes the left factor orthonormal, and its last bits then depend on the
hardware's linear algebra. Here that only goes into each rank's own right factor. The result is a
product of two all-reduced factors, added in a fixed order, so unlike ranks get the same bits.
"""

import functools
import math
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from ringway._train.codecs import calls, factors, kernels
from ringway._train.codecs.compressor import MOST_LAYOUTS, Parts
from ringway._train.codecs.memory import Memory, length, piece


class _Matrix(NamedTuple):
    """With its place in the bucket, and where its factors start in the two all-reduces."""

    key: str
    span: slice
    rank: int
    rows: int
    columns: int
    left_start: int
    right_start: int

    def left(self, flat: Tensor) -> Tensor:
        return flat.as_strided((self.rank, self.rows), (self.rows, 1), self.left_start)

    def right(self, flat: Tensor) -> Tensor:
        return flat.as_strided((self.rank, self.columns), (self.columns, 1), self.right_start)

    def start(self) -> Tensor:
        return factors.start(self.key, self.rank, self.columns)

    def guess(self, memory: Memory) -> Tensor:
        guess = memory.guesses.get(self.key)
        if guess is None or guess.shape != (self.rank, self.columns):
            guess = self.start()
        return guess.float().contiguous()


class _Layout(NamedTuple):
    matrices: list[_Matrix]
    whole: Parts
    sizes: list[int]  # In the first all-reduce: all left factors, and then each whole part.
    rights: int


class PowerSgd:
    feedback = True

    def __init__(self, rank: int) -> None:
        self._rank = rank

    def gains(self, parts: Parts, dtype: torch.dtype, ranks: int) -> bool:
        matrices, _, sizes, rights = _lay_out(parts, self._rank)
        return bool(matrices) and (sum(sizes) + rights) * 4 < length(parts) * dtype.itemsize

    def average(
        self, values: Tensor, parts: Parts, group: dist.ProcessGroup, memory: Memory
    ) -> bool:
        matrices, whole, sizes, rights = _lay_out(parts, self._rank)
        residual, device = memory.residual(values, parts), values.device
        spans = [(each, values[each.span], residual[each.span]) for each in matrices]
        pieces = [piece(values, part) for part in whole]

        first = values.new_empty(sizes[0])
        first = torch.cat([first, *pieces]) if pieces else first
        for each, gradient, rest in spans:
            factors.project(each.left(first), gradient, rest, each.guess(memory).to(device))
        if (on_host := _mean(first, group)) is None:
            values.fill_(math.nan)
            return False

        own, roots = values.new_empty(rights), []
        for each, _, rest in spans:
            dual, root = factors.find_dual(each.left(on_host))
            factors.project_back(each.right(own), rest, dual.to(device))
            roots.append(root)
        if (on_host := _mean(second := own.clone(), group)) is None:
            values.fill_(math.nan)
            return False

        for (each, gradient, rest), root in zip(spans, roots, strict=True):
            factors.expand(gradient, rest, each.left(first), each.right(second), each.right(own))
            memory.guesses[each.key] = factors.next_guess(each.right(on_host), root, each.start())
        for target, mean in zip(pieces, first.split_with_sizes(sizes)[1:], strict=True):
            target.copy_(mean)
        return True


def _mean(tensor: Tensor, group: dist.ProcessGroup) -> Tensor | None:
    """Average it in place. Returns it on the CPU, or None if it is not finite."""
    calls.all_reduce(tensor.mul_(1 / group.size()), group)
    on_host = tensor.cpu()
    return on_host if kernels.finite(on_host) else None


@functools.lru_cache(MOST_LAYOUTS)
def _lay_out(parts: Parts, rank: int) -> _Layout:
    """A part's rows are its first dimension. It is sent whole unless the factors halve it."""
    matrices, whole, lefts, rights = [], [], 0, 0
    for part in parts:
        count = math.prod(part.shape)
        rows = next((each for each in part.shape if each > 1), 1)
        columns = count // rows
        if 2 * rank * (rows + columns) > count:
            whole.append(part)
            continue
        span = slice(part.start, part.start + count)
        matrices.append(_Matrix(part.key, span, rank, rows, columns, lefts, rights))
        lefts, rights = lefts + rank * rows, rights + rank * columns
    sizes = [lefts, *(math.prod(part.shape) for part in whole)]
    return _Layout(matrices, tuple(whole), sizes, rights)
