"""Select elements, and assign to them."""

from ringway.array._indexing import scatter as scatter
from ringway.array._indexing import subscripts as subscripts
from ringway.array._indexing.choosing import choose, compress, extract, select
from ringway.array._indexing.flat import flatiter
from ringway.array._indexing.gather import take, take_along_axis
from ringway.array._indexing.generating import (
    c_,
    diag_indices,
    diag_indices_from,
    index_exp,
    ix_,
    mask_indices,
    ndindex,
    r_,
    ravel_multi_index,
    s_,
    tril_indices,
    tril_indices_from,
    triu_indices,
    triu_indices_from,
    unravel_index,
)
from ringway.array._indexing.masks import argwhere, flatnonzero, nonzero
from ringway.array._indexing.putting import fill_diagonal, place, put, put_along_axis, putmask

__all__ = [
    "argwhere",
    "c_",
    "choose",
    "compress",
    "diag_indices",
    "diag_indices_from",
    "extract",
    "fill_diagonal",
    "flatiter",
    "flatnonzero",
    "index_exp",
    "ix_",
    "mask_indices",
    "ndindex",
    "nonzero",
    "place",
    "put",
    "put_along_axis",
    "putmask",
    "r_",
    "ravel_multi_index",
    "s_",
    "select",
    "take",
    "take_along_axis",
    "tril_indices",
    "tril_indices_from",
    "triu_indices",
    "triu_indices_from",
    "unravel_index",
]
