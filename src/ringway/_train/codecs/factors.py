"""PowerSGD's arithmetic. A matrix is flat, and its factors are [rank, rows] and [rank, columns]."""

import functools
import zlib

import torch
from torch import Tensor

from ringway._train.codecs import kernels
from ringway._train.codecs.compressor import MOST_LAYOUTS

# Keeps the fit well-posed when a matrix has a lower rank than its factors.
_RIDGE = 1e-9
# The share of the random start in each guess, so that none stays blind to a direction for ever.
_STIR = 1e-4


@functools.lru_cache(MOST_LAYOUTS)
def start(key: str, rank: int, columns: int) -> Tensor:
    """Random orthonormal directions that depend only on the key. In float64, on the CPU."""
    generator = torch.Generator().manual_seed(zlib.crc32(key.encode()))
    noise = torch.randn(rank, columns, generator=generator, dtype=torch.float64, device="cpu")
    return _orthonormal(noise)


def project(left: Tensor, values: Tensor, residual: Tensor, right: Tensor) -> None:
    """Add `values` to `residual`, and write its product with `right`."""
    rank, columns = right.shape
    if native := kernels.native(values):
        addresses = left.data_ptr(), values.data_ptr(), residual.data_ptr(), right.data_ptr()
        native.project(*addresses, (left.shape[1], columns, rank))
    else:
        torch.mm(right, residual.add_(values).view(-1, columns).T, out=left)


def project_back(right: Tensor, residual: Tensor, left: Tensor) -> None:
    """Write the product of `left` with `residual`."""
    rank, rows = left.shape
    if native := kernels.native(residual):
        addresses = right.data_ptr(), residual.data_ptr(), left.data_ptr()
        native.project_back(*addresses, (rows, right.shape[1], rank))
    else:
        torch.mm(left, residual.view(rows, -1), out=right)


def expand(values: Tensor, residual: Tensor, left: Tensor, right: Tensor, own: Tensor) -> None:
    """Write the factors' product, and take this rank's share in it out of `residual`."""
    (rank, rows), columns = left.shape, right.shape[1]
    if native := kernels.native(values):
        factors = left.data_ptr(), right.data_ptr(), own.data_ptr()
        native.expand(values.data_ptr(), residual.data_ptr(), *factors, (rows, columns, rank))
        return
    residual.view(rows, columns).addmm_(left.T, own, alpha=-1)
    product = values.view(rows, columns).zero_()
    for column, row in zip(left, right, strict=True):  # `mm` rounds differently on each device.
        product += torch.outer(column, row)


def find_dual(left: Tensor) -> tuple[Tensor, Tensor]:
    """What turns a matrix into its best right factor, and the root of left's Gram matrix.

    This and `next_guess` work on the CPU, since they need float64 and are small.
    """
    rank, rows = left.shape
    if native := kernels.native(left):
        dual, root = torch.empty_like(left), left.new_empty((rank, rank), dtype=torch.float64)
        native.find_dual(dual.data_ptr(), root.data_ptr(), left.data_ptr(), rank, rows, _RIDGE)
        return dual, root
    norms = torch.linalg.vector_norm(left.double(), dim=1, keepdim=True).clamp_(min=1e-30)
    units = left / norms
    gram = units @ units.T
    gram.diagonal().add_(_RIDGE)
    root = torch.linalg.cholesky(gram)
    dual = torch.cholesky_solve(units, root) / norms
    return dual.float().contiguous(), (root * norms).contiguous()


def next_guess(right: Tensor, root: Tensor, start: Tensor) -> Tensor:
    """The right factor that would go with an orthonormal left one, itself made orthonormal."""
    if native := kernels.native(right):
        guess, (rank, columns) = torch.empty_like(right), right.shape
        addresses = guess.data_ptr(), root.data_ptr(), right.data_ptr(), start.data_ptr()
        native.next_guess(*addresses, rank, columns, _STIR)
        return guess
    directions = root.T @ right.double()
    norms = torch.linalg.vector_norm(directions, dim=1, keepdim=True).clamp_(min=1e-300)
    return _orthonormal(directions.div_(norms).add_(start, alpha=_STIR)).float()


def _orthonormal(rows: Tensor) -> Tensor:
    """With the signs of Gram and Schmidt's method, which do not depend on the library."""
    basis, triangle = torch.linalg.qr(rows.T)
    return torch.where(triangle.diagonal() < 0, -basis, basis).T.contiguous()
