"""The table of operators that reductions and scans fold with, by the names of their ufuncs."""

from typing import NamedTuple

from ringway.array._base import dtypes
from ringway.array._base.dtypes import DType
from ringway.array._kernels import library, spelling


class Fold(NamedTuple):
    """`map` makes an accumulator of `T x`, `reduce` joins two, and `result` makes a `T` of one."""

    map: str
    reduce: str
    result: str
    identity: str
    accumulator: str = "T"
    preamble: str = ""
    settled: str = ""
    accumulator_bytes: int = 16


# Compilers vectorise the maximum of integers, and not that of floats with NaNs. So extremes are
# found among *ordinals*: unsigned integers in the order of the values.
library.define(
    "U to_ordinal(T x)",
    bu="return x;",
    i="return (U)x ^ (U)1 << (8 * sizeof(U) - 1);",
    f="""const union { T value; U bits; } both = {x};
    const int top = 8 * sizeof(U) - 1;
    return both.bits ^ (-(both.bits >> top) | (U)1 << top);""",
)
# The same, but -0 ties with 0. Mesa drops an `x + 0` that would do this.
library.define(
    "U to_standing(T x)",
    biu="return to_ordinal<T>(x);",
    f="const U k = to_ordinal<T>(x); return k + (k == ~(U)0 >> 1);",
)
library.define(
    "T of_ordinal(U k)",
    b="return k & 1;",
    u="return k;",
    i="return (T)(k ^ (U)1 << (8 * sizeof(U) - 1));",
    f="""const U sign = (U)1 << (8 * sizeof(U) - 1);
    const union { U bits; T value; } both = {k ^ (k & sign ? sign : ~(U)0)};
    return both.value;""",
)
library.define(
    "T join_logarithms(T a, T b, T scale)",
    f="""if (a == b) return a + log((T)2) / scale;
    return (a > b ? a : b) + log1p(exp(-fabs(a - b) * scale)) / scale;""",
)

# Whether each seeks the least, and whether a NaN wins.
EXTREMES = {
    "maximum": (False, True),
    "minimum": (True, True),
    "fmax": (False, False),
    "fmin": (True, False),
}

_ROWS = {
    "add": Fold("x", "plus<T>(a, b)", "a", "zero<T>()"),
    "multiply": Fold("x", "times<T>(a, b)", "a", "one<T>()"),
    "nanadd": Fold("is_nan<T>(x) ? zero<T>() : x", "plus<T>(a, b)", "a", "zero<T>()"),
    "nanmultiply": Fold("is_nan<T>(x) ? one<T>() : x", "times<T>(a, b)", "a", "one<T>()"),
    "logical_and": Fold("x", "a & b", "a", "1", settled="!a"),
    "logical_or": Fold("x", "a | b", "a", "0", settled="a"),
    "logical_xor": Fold("x", "a ^ b", "a", "0"),
    "bitwise_and": Fold("x", "a & b", "a", "~0"),
    "bitwise_or": Fold("x", "a | b", "a", "0"),
    "bitwise_xor": Fold("x", "a ^ b", "a", "0"),
    "logaddexp": Fold("x", "join_logarithms<T>(a, b, 1)", "a", "-INFINITY"),
    "logaddexp2": Fold("x", "join_logarithms<T>(a, b, log((T)2))", "a", "-INFINITY"),
}
NAMES = frozenset({*_ROWS, *EXTREMES} - {"nanadd", "nanmultiply"})


def fold(name: str, dtype: DType) -> Fold:
    if name in EXTREMES:
        reduce = "beats(b, a) ? b : a"
        size = 2 * dtype.itemsize if dtype.name == "float16" else dtype.itemsize
        return Fold("key(x)", reduce, "value(a)", "0", "Key", keys(name, dtype), "", size)
    if name == "bitwise_and" and dtype.kind == "b":
        name = "logical_and"
    return _ROWS[name]


def keys(name: str, dtype: DType, order: str = "to_ordinal") -> str:
    """Source for a `Key`, which is greatest for the value that the extreme seeks, and at least 0.

    A NaN has the greatest key or the least, either of which turns back into a NaN.
    """
    least, nan_wins = EXTREMES[name]
    real, unsigned = dtypes.real_of(dtype).name, spelling.unsigned(dtype)
    flip = "~" * least
    if dtype.kind == "c":
        kind = f"{unsigned}2"
        key = f"(Key)(to_standing<{real}>(x.x), {order}<{real}>(x.y))"
        value = f"(T)(of_ordinal<{real}>({flip}k.x), of_ordinal<{real}>({flip}k.y))"
        beats = "a.x > b.x || (a.x == b.x && a.y > b.y)"
    else:
        kind, key, value, beats = unsigned, f"{order}<T>(x)", f"of_ordinal<T>({flip}k)", "a > b"
    return f"""
typedef {kind} Key;
static inline Key key(T x) {{
    return is_nan<T>(x) ? (Key)({"~" * nan_wins}(Key)0) : (Key)({flip}{key});
}}
static inline T value(Key k) {{ return {value}; }}
static inline bool beats(Key a, Key b) {{ return {beats}; }}
"""
