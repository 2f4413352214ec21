"""Make arrays, and move them to and from the host."""

from ringway.array._creation.filled import (
    empty,
    empty_like,
    full,
    full_like,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from ringway.array._creation.grids import fromfunction, indices, meshgrid, mgrid, ogrid
from ringway.array._creation.matrices import (
    diag,
    diagflat,
    diagonal,
    eye,
    identity,
    tri,
    tril,
    triu,
    vander,
)
from ringway.array._creation.ranges import arange, linspace, logspace
from ringway.array._creation.transfer import array, asarray, asnumpy, copy

__all__ = [
    "arange",
    "array",
    "asarray",
    "asnumpy",
    "copy",
    "diag",
    "diagflat",
    "diagonal",
    "empty",
    "empty_like",
    "eye",
    "fromfunction",
    "full",
    "full_like",
    "identity",
    "indices",
    "linspace",
    "logspace",
    "meshgrid",
    "mgrid",
    "ogrid",
    "ones",
    "ones_like",
    "tri",
    "tril",
    "triu",
    "vander",
    "zeros",
    "zeros_like",
]
