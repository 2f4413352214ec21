"""The greatest and the least, and where they lie."""

import functools
import operator
from typing import Any

import numpy as np

from ringway import array as cp
from ringway.array._base.dtypes import DType
from ringway.array._base.ndarray import ndarray
from ringway.array._kernels.reduction import Reduction
from ringway.array._reductions import folds
from ringway.array._reductions.methods import Routine, named, operand, reduce, refuse_empty

_INDEX = np.dtype(np.int64)

# A key and its position. Where both fit in one integer, compilers vectorise the search.
_PACKED = """
typedef ulong Placed;
static inline Placed placed(Key key, long at) { return (ulong)key << 32 | ~(uint)at; }
static inline Placed better(Placed a, Placed b) { return a > b ? a : b; }
#define key_of(a) ((Key)((a) >> 32))
#define place_of(a) (~(uint)(a))
"""
_PAIRED = """
typedef struct { Key key; ulong at; } Placed;
static inline Placed placed(Key key, long at) { const Placed made = {key, at}; return made; }
static inline Placed better(Placed a, Placed b) {
    const ulong second = -(ulong)(beats(b.key, a.key) | (!beats(a.key, b.key) & (b.at < a.at)));
    return placed(beats(b.key, a.key) ? b.key : a.key, (b.at & second) | (a.at & ~second));
}
#define key_of(a) ((a).key)
#define place_of(a) ((a).at)
"""


@functools.cache
def _search(name: str, dtype: DType, packed: bool) -> Reduction:
    skips = dtype.kind in "fc" and not folds.EXTREMES[name][1]
    return Reduction(
        f"arg_{name}",
        "T x",
        "Z z",
        "placed(key(x), rw_position)",
        "better(a, b)",
        "z = beats(key_of(a), (Key)0) ? (long)place_of(a) : -1" if skips else "z = place_of(a)",
        "placed((Key)0, -1)",
        "Placed",
        folds.keys(name, dtype, "to_standing") + (_PACKED if packed else _PAIRED),
        accumulator_bytes=8 if packed else 32 if dtype.itemsize == 16 else 16,
        decider=None if dtype.kind == "c" else ("Key", "key(x)"),
    )


def _extreme(name: str, fold: str, doc: str) -> Routine:
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> ndarray:
        return reduce(fold, operand(name, a), axis, None, out, keepdims, initial, where)

    return named(extreme, name, doc)


def _position(name: str, fold: str, doc: str) -> Routine:
    def position(
        a: Any, axis: int | None = None, dtype: Any = None, out: Any = None, keepdims: bool = False
    ) -> ndarray:
        a = operand(name, a)
        axis = None if axis is None else operator.index(axis)
        refuse_empty(name, a, axis)
        dtype = _INDEX if dtype is None else a._context.explicit(dtype)
        for written in (dtype, getattr(out, "dtype", dtype)):
            if written.kind not in "iu":
                raise TypeError(f"{name} gives integers, and cannot write them as {written}")
        search = _search(fold, a.dtype, a.itemsize <= 4 and a.size <= 2**32)
        return search(a, out, axis=axis, keepdims=keepdims, Z=dtype)

    return named(position, name, doc)


max = amax = _extreme("max", "maximum", "The greatest over the given axes. A NaN wins.")
min = amin = _extreme("min", "minimum", "The least over the given axes. A NaN wins.")
nanmax = _extreme("nanmax", "fmax", "`max`, which is NaN only where all elements are.")
nanmin = _extreme("nanmin", "fmin", "`min`, which is NaN only where all elements are.")
argmax = _position("argmax", "maximum", "The index of the first NaN, or else the first greatest.")
argmin = _position("argmin", "minimum", "The index of the first NaN, or else the first least.")
nanargmax = _position("nanargmax", "fmax", "`argmax` of what is not NaN, or -1 where all is.")
nanargmin = _position("nanargmin", "fmin", "`argmin` of what is not NaN, or -1 where all is.")


def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> ndarray:
    """The greatest less the least, over the given axes."""
    return cp.subtract(max(a, axis, None, keepdims), min(a, axis, None, keepdims), out=out)
