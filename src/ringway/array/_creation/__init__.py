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
from ringway.array._creation.transfer import array, asarray, asnumpy, copy

__all__ = [
    "array",
    "asarray",
    "asnumpy",
    "copy",
    "empty",
    "empty_like",
    "full",
    "full_like",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]
