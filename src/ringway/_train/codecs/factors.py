"""PowerSGD's arithmetic. A matrix's factors are [rank, rows] and [rank, columns]."""

import abc
import math
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from ringway._train.codecs import kernels
from ringway._train.codecs.compressor import Parts
from ringway._train.codecs.contract import Part
from ringway._train.codecs.memory import piece

if TYPE_CHECKING:
    from ringway._native import Codecs

# Keeps the fit well-posed when a matrix has a lower rank than its factors.
_RIDGE = 1e-9
# The share of noise in each guess, so that none stays blind to a direction for ever.
_STIR = 1e-4
# A fainter direction waits, or an idle layer's residual would shrink into slow denormal numbers.
_FAINT = 1e-24


class Matrix(NamedTuple):
    key: str
    start: int
    rows: int
    columns: int
    noise: Tensor  # Orthonormal directions that depend only on the key, in float64 on the CPU.

    def of(self, flat: Tensor) -> Tensor:
        return flat.narrow(0, self.start, self.rows * self.columns).view(self.rows, self.columns)


class Layout:
    """A part's rows are its first dimension. It is sent whole unless the factors halve it."""

    def __init__(self, parts: Parts, rank: int) -> None:
        self.rank = rank
        self.matrices: list[Matrix] = []
        self.whole: list[Part] = []
        for part in parts:
            count = math.prod(part.shape)
            rows = next((each for each in part.shape if each > 1), 1)
            columns = count // rows
            if 2 * rank * (rows + columns) > count:
                self.whole.append(part)
            else:
                noise = _noise(part.key, rank, columns)
                self.matrices.append(Matrix(part.key, part.start, rows, columns, noise))
        # The lengths of what lies end to end in each all-reduce.
        self.first = [rank * each.rows for each in self.matrices]
        self.first += [math.prod(part.shape) for part in self.whole]
        self.second = [rank * each.columns for each in self.matrices]


class Stages(abc.ABC):
    """The work on one bucket before, between and after the all-reduces of `first` and `second`.

    The last two stages return false, and do nothing, if the all-reduce gave an inf or a NaN.
    """

    def __init__(self, layout: Layout, device: torch.device) -> None:
        self._layout = layout
        self.first = torch.empty(sum(layout.first), dtype=torch.float32, device=device)
        self.second = self.first.new_empty(sum(layout.second))

    @abc.abstractmethod
    def project(
        self, values: Tensor, residual: Tensor, guesses: Sequence[Tensor], share: float
    ) -> None:
        """Add each matrix to its residual. Write `share` of the left factors and whole parts."""

    @abc.abstractmethod
    def fit(self, residual: Tensor, share: float) -> bool:
        """Find this rank's own right factors, and write `share` of them."""

    @abc.abstractmethod
    def expand(self, values: Tensor, residual: Tensor, guesses: Sequence[Tensor]) -> bool:
        """Write the result, take this rank's share in it from `residual`, and renew the guesses."""


def stages(layout: Layout, device: torch.device, native: "Codecs | None") -> Stages:
    return _Native(layout, device, native) if native else _Plain(layout, device)


class _Native(Stages):
    def __init__(self, layout: Layout, device: torch.device, native: "Codecs") -> None:
        from ringway._native import LowRankBucket

        super().__init__(layout, device)
        matrices = [(m.start, m.rows, m.columns, m.noise.data_ptr()) for m in layout.matrices]
        whole = [(part.start, math.prod(part.shape)) for part in layout.whole]
        self._bucket = LowRankBucket(native, layout.rank, matrices, whole, _RIDGE, _STIR)

    def project(
        self, values: Tensor, residual: Tensor, guesses: Sequence[Tensor], share: float
    ) -> None:
        addresses = self.first.data_ptr(), values.data_ptr(), residual.data_ptr()
        self._bucket.project(*addresses, [guess.data_ptr() for guess in guesses], share)

    def fit(self, residual: Tensor, share: float) -> bool:
        addresses = self.second.data_ptr(), self.first.data_ptr(), residual.data_ptr()
        return self._bucket.fit(*addresses, share)

    def expand(self, values: Tensor, residual: Tensor, guesses: Sequence[Tensor]) -> bool:
        results = values.data_ptr(), residual.data_ptr()
        means = self.first.data_ptr(), self.second.data_ptr()
        return self._bucket.expand(*results, *means, [guess.data_ptr() for guess in guesses])


class _Plain(Stages):
    """The small algebra is done on the CPU, since it needs float64."""

    def __init__(self, layout: Layout, device: torch.device) -> None:
        super().__init__(layout, device)
        self._own = torch.empty_like(self.second)
        self._whole = self.first.split(layout.first)[len(layout.matrices) :]
        self._roots: list[Tensor] = []

    def project(
        self, values: Tensor, residual: Tensor, guesses: Sequence[Tensor], share: float
    ) -> None:
        lefts = self._lefts(self.first)
        for matrix, left, guess in zip(self._layout.matrices, lefts, guesses, strict=True):
            torch.mm(guess.to(left.device), matrix.of(residual).add_(matrix.of(values)).T, out=left)
        for part, sent in zip(self._layout.whole, self._whole, strict=True):
            sent.copy_(piece(values, part))
        self.first.mul_(share)

    def fit(self, residual: Tensor, share: float) -> bool:
        if not kernels.finite(on_host := self.first.cpu()):
            return False
        self._roots = []
        lefts, owns = self._lefts(on_host), self._rights(self._own)
        for matrix, left, own in zip(self._layout.matrices, lefts, owns, strict=True):
            dual, root = _find_dual(left)
            torch.mm(dual.to(own.device), matrix.of(residual), out=own)
            self._roots.append(root)
        torch.mul(self._own, share, out=self.second)
        return True

    def expand(self, values: Tensor, residual: Tensor, guesses: Sequence[Tensor]) -> bool:
        if not kernels.finite(on_host := self.second.cpu()):
            return False
        matrices = self._layout.matrices
        factors = self._lefts(self.first), self._rights(self.second), self._rights(self._own)
        for matrix, left, right, own in zip(matrices, *factors, strict=True):
            matrix.of(residual).addmm_(left.T, own, alpha=-1)
            product = matrix.of(values).zero_()
            for column, row in zip(left, right, strict=True):  # `mm` rounds as each device likes.
                product += torch.outer(column, row)
        rights = self._rights(on_host)
        for matrix, guess, right, root in zip(matrices, guesses, rights, self._roots, strict=True):
            guess.copy_(_next_guess(right, root, matrix.noise))
        for part, mean in zip(self._layout.whole, self._whole, strict=True):
            piece(values, part).copy_(mean)
        return True

    def _lefts(self, flat: Tensor) -> list[Tensor]:
        lefts = flat.split(self._layout.first)[: len(self._layout.matrices)]
        return [each.view(self._layout.rank, -1) for each in lefts]

    def _rights(self, flat: Tensor) -> list[Tensor]:
        return [each.view(self._layout.rank, -1) for each in flat.split(self._layout.second)]


def _noise(key: str, rank: int, columns: int) -> Tensor:
    generator = torch.Generator().manual_seed(zlib.crc32(key.encode()))
    noise = torch.randn(rank, columns, generator=generator, dtype=torch.float64, device="cpu")
    return _orthonormal(noise)


def _find_dual(left: Tensor) -> tuple[Tensor, Tensor]:
    """What turns a matrix into its best right factor, and the root of left's Gram matrix."""
    norms = torch.linalg.vector_norm(left.double(), dim=1, keepdim=True).clamp_(min=_FAINT)
    units = left / norms * (norms > _FAINT)
    gram = units @ units.T
    gram.diagonal().add_(_RIDGE)
    root = torch.linalg.cholesky(gram)
    return (torch.cholesky_solve(units, root) / norms).float(), root * norms


def _next_guess(right: Tensor, root: Tensor, noise: Tensor) -> Tensor:
    """The right factor that would go with an orthonormal left one, itself made orthonormal."""
    directions = root.T @ right.double()
    norms = torch.linalg.vector_norm(directions, dim=1, keepdim=True).clamp_(min=1e-300)
    return _orthonormal(directions.div_(norms).add_(noise, alpha=_STIR))


def _orthonormal(rows: Tensor) -> Tensor:
    """With the signs of Gram and Schmidt's method, which do not depend on the library."""
    basis, triangle = torch.linalg.qr(rows.T)
    return torch.where(triangle.diagonal() < 0, -basis, basis).T.contiguous()
