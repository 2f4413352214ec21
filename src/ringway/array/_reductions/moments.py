"""Means and variances. A variance takes two passes, so a large mean costs it no accuracy."""

import functools
from typing import Any

import numpy as np

from ringway.array._base import dtypes
from ringway.array._base.dtypes import DType
from ringway.array._base.ndarray import ndarray
from ringway.array._kernels import library
from ringway.array._kernels.reduction import Reduction
from ringway.array._reductions.methods import Routine, mask, named, operand

library.define("R squared_length(T x)", f="return x * x;", c="return x.x * x.x + x.y * x.y;")

_TALLY = """
typedef struct { S sum; long count; } Tally;
static inline Tally tally(S sum, long count) { const Tally made = {sum, count}; return made; }
"""


@functools.cache
def _quotient(spread: bool, root: bool, masked: bool, skips: bool) -> Reduction:
    """The sum of the elements, or of their squared distances from a centre, over their number.

    They are `T`, their sum is `S`, and `R` is real. `masked` and `skips` leave some out.
    """
    inputs = "T x" + ", T centre, R lost" * spread + ", bool chosen" * masked
    term = "squared_length<T>(x - centre)" if spread else "x"
    counts = " && ".join(["chosen"] * masked + ["!is_nan<T>(x)"] * skips)
    total, count = ("a.sum", "a.count") if counts else ("a", "rw_count")
    result = f"{total} / " + (f"fmax((R){count} - lost, (R)0)" if spread else f"(R){count}")
    if spread and skips:
        result = f"{count} > lost ? {result} : NAN"
    post = f"z = cast<Z, S>({'sqrt' * root}({result}))"
    name = "var" if spread else "mean"
    if not counts:
        return Reduction(name, inputs, "Z z", term, "a + b", post, "0", "S")
    return Reduction(
        name,
        inputs,
        "Z z",
        f"tally({counts} ? {term} : (S)0, {counts})",
        "tally(a.sum + b.sum, a.count + b.count)",
        post,
        "tally((S)0, 0)",
        "Tally",
        _TALLY,
        accumulator_bytes=32,
    )


def _types(a: ndarray, dtype: Any) -> tuple[DType, DType]:
    """The dtype to compute in, and the result's."""
    here = a._context
    if dtype is not None:
        result = here.explicit(dtype)
    else:
        result = a.dtype if a.dtype.kind in "fc" else here.implied(np.float64)
    if result.kind not in "fc":
        return here.widest_float, result
    return np.promote_types(result, np.float32), result


def _mean(name: str, doc: str) -> Routine:
    def mean(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        *,
        where: Any = True,
    ) -> ndarray:
        a = operand(name, a)
        summed, result = _types(a, dtype)
        chosen = () if where is True else (mask(name, where, a),)
        kernel = _quotient(False, False, bool(chosen), name == "nanmean" and a.dtype.kind in "fc")
        types = {"T": summed if result.kind in "fc" else result, "S": summed, "Z": result}
        return kernel(
            a, *chosen, out, axis=axis, keepdims=keepdims, R=dtypes.real_of(summed), **types
        )

    return named(mean, name, doc)


def _spread(name: str, centre_of: Routine, doc: str) -> Routine:
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
        mean: Any = None,
        correction: float | None = None,
    ) -> ndarray:
        a = operand(name, a)
        if correction is not None and ddof != 0:
            raise ValueError(f"{name} takes ddof or correction, not both ({ddof} and {correction})")
        computed, result = _types(a, dtype)
        if a.dtype.kind == "c":
            computed = np.promote_types(computed, np.complex64)
            result = dtypes.real_of(result) if dtype is None else result
        if mean is None:
            mean = centre_of(a, axis, computed, keepdims=True, where=where)
        chosen = () if where is True else (mask(name, where, a),)
        skips = name.startswith("nan") and a.dtype.kind in "fc"
        kernel = _quotient(True, name.endswith("std"), bool(chosen), skips)
        real = dtypes.real_of(computed)
        types = {"T": computed, "S": real, "R": real, "Z": result}
        lost = float(ddof if correction is None else correction)
        return kernel(a, mean, lost, *chosen, out, axis=axis, keepdims=keepdims, **types)

    return named(spread, name, doc)


mean = _mean("mean", "The mean over the given axes.")
nanmean = _mean("nanmean", "`mean` of what is not NaN.")
var = _spread("var", mean, "The variance over the given axes, with `ddof` taken from the count.")
std = _spread("std", mean, "The square root of `var`.")
nanvar = _spread("nanvar", nanmean, "`var` of what is not NaN.")
nanstd = _spread("nanstd", nanmean, "`std` of what is not NaN.")
