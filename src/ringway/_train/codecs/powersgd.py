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
import zlib
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from ringway._train.codecs import calls, kernels
from ringway._train.codecs.compressor import MOST_LAYOUTS, Parts
from ringway._train.codecs.memory import Memory, length, piece

# Keeps the fit well-posed when a matrix has a lower rank than its factors.
_RIDGE = 1e-9
# The share of a fixed random start in each guess, so that none stays blind to a direction for ever.
_STIR = 1e-4


class _Matrix(NamedTuple):
    """With its place in the bucket, and its factors' places in the two all-reduces."""

    key: str
    rows: int
    columns: int
    span: slice
    left: slice
    right: slice


class _Layout(NamedTuple):
    matrices: list[_Matrix]
    whole: Parts
    lefts: int
    rights: int


class PowerSgd:
    feedback = True

    def __init__(self, rank: int) -> None:
        self._rank = rank

    def gains(self, parts: Parts, dtype: torch.dtype, ranks: int) -> bool:
        layout = _lay_out(parts, self._rank)
        sent = layout.lefts + layout.rights + sum(math.prod(part.shape) for part in layout.whole)
        return bool(layout.matrices) and sent * 4 < length(parts) * dtype.itemsize

    def average(
        self, values: Tensor, parts: Parts, group: dist.ProcessGroup, memory: Memory
    ) -> bool:
        rank, ranks = self._rank, group.size()
        matrices, whole, lefts, rights = _lay_out(parts, rank)
        residual, pieces = memory.residual(values, parts), [piece(values, part) for part in whole]

        first = torch.cat([values.new_empty(lefts), *pieces])
        for each in matrices:
            guess = self._guess(memory, each).to(values.device)
            project(first[each.left], values[each.span], residual[each.span], guess)
        calls.all_reduce(first.mul_(1 / ranks), group)
        on_host = first.cpu()
        if not math.isfinite(on_host.abs().max()):
            values.fill_(math.nan)
            return False

        own, roots = values.new_empty(rights), []
        for each in matrices:
            dual, root = _dual(on_host[each.left].view(rank, -1))
            project_back(own[each.right], residual[each.span], dual.to(values.device))
            roots.append(root)
        second = own * (1 / ranks)
        calls.all_reduce(second, group)
        on_host = second.cpu()
        if not math.isfinite(on_host.abs().max()):
            values.fill_(math.nan)
            return False

        for each, root in zip(matrices, roots, strict=True):
            left, right = first[each.left].view(rank, -1), second[each.right].view(rank, -1)
            expand(values[each.span], residual[each.span], left, right, own[each.right])
            start = _start(each.key, rank, each.columns)
            memory.guesses[each.key] = _next_guess(on_host[each.right].view(rank, -1), root, start)
        for target, mean in zip(pieces, first[lefts:].split([*map(len, pieces)]), strict=True):
            target.copy_(mean)
        return True

    def _guess(self, memory: Memory, matrix: _Matrix) -> Tensor:
        guess = memory.guesses.get(matrix.key)
        if guess is None or guess.shape != (self._rank, matrix.columns):
            guess = _start(matrix.key, self._rank, matrix.columns)
        return guess.to(torch.float32).contiguous()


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
        left, right = slice(lefts, lefts + rank * rows), slice(rights, rights + rank * columns)
        matrices.append(_Matrix(part.key, rows, columns, span, left, right))
        lefts, rights = left.stop, right.stop
    return _Layout(matrices, tuple(whole), lefts, rights)


@functools.lru_cache(MOST_LAYOUTS)
def _start(key: str, rank: int, columns: int) -> Tensor:
    generator = torch.Generator().manual_seed(zlib.crc32(key.encode()))
    noise = torch.randn(columns, rank, generator=generator, dtype=torch.float64, device="cpu")
    return torch.linalg.qr(noise).Q.T.contiguous()  # type: ignore[no-any-return]


def _dual(left: Tensor) -> tuple[Tensor, Tensor]:
    """What turns a matrix into its best right factor, and the root of left's Gram matrix."""
    left = left.double()
    norms = torch.linalg.vector_norm(left, dim=1, keepdim=True).clamp_(min=1e-30)
    units = left / norms
    gram = units @ units.T
    gram.diagonal().add_(_RIDGE)
    root = torch.linalg.cholesky(gram)
    dual = torch.cholesky_inverse(root).div_(norms) @ units
    return dual.float(), root * norms


def _next_guess(right: Tensor, root: Tensor, start: Tensor) -> Tensor:
    """The right factor that would go with an orthonormal left one, itself made orthonormal."""
    directions = root.T @ right.double()
    norms = torch.linalg.vector_norm(directions, dim=1, keepdim=True).clamp_(min=1e-300)
    stirred = directions.div_(norms).add_(start, alpha=_STIR)
    return torch.linalg.qr(stirred.T).Q.T.float().contiguous()  # type: ignore[no-any-return]


def project(left: Tensor, values: Tensor, residual: Tensor, right: Tensor) -> None:
    """Add `values` to `residual`, and write its product with `right`, of [rank, columns]."""
    rank, columns = right.shape
    if native := kernels.native(values):
        addresses = left.data_ptr(), values.data_ptr(), residual.data_ptr(), right.data_ptr()
        native.project(*addresses, (len(values) // columns, columns, rank))
    else:
        torch.mm(right, residual.add_(values).view(-1, columns).T, out=left.view(rank, -1))


def project_back(right: Tensor, residual: Tensor, left: Tensor) -> None:
    """Write the product of `left`, of [rank, rows], with `residual`."""
    rank, rows = left.shape
    if native := kernels.native(residual):
        addresses = right.data_ptr(), residual.data_ptr(), left.data_ptr()
        native.project_back(*addresses, (rows, len(residual) // rows, rank))
    else:
        torch.mm(left, residual.view(rows, -1), out=right.view(rank, -1))


def expand(values: Tensor, residual: Tensor, left: Tensor, right: Tensor, own: Tensor) -> None:
    """Write the factors' product, and take this rank's share in it out of `residual`."""
    (rank, rows), columns = left.shape, right.shape[1]
    if native := kernels.native(values):
        factors = left.data_ptr(), right.data_ptr(), own.data_ptr()
        native.expand(values.data_ptr(), residual.data_ptr(), *factors, (rows, columns, rank))
        return
    residual.view(rows, columns).addmm_(left.T, own.view(rank, columns), alpha=-1)
    product = values.view(rows, columns).zero_()
    for column, row in zip(left, right, strict=True):  # `mm` rounds differently on each device.
        product += torch.outer(column, row)
