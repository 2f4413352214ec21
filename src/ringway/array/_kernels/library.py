"""Functions that kernels share, each written once for all dtypes.

A kernel calls one as `times<T>(a, b)`, with a placeholder or a dtype's name between the brackets,
and its source gains only what it calls. `load<T>(pointer, index)`, `store<T>(pointer, index,
value)` and `cast<To, From>(value)` are always there.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ringway.array._base import dtypes
from ringway.array._base.dtypes import DType
from ringway.array._kernels import spelling


class _Function(NamedTuple):
    returns: str
    parameters: str
    bodies: Mapping[str, str]


_functions: dict[str, _Function] = {}
_CALL = re.compile(r"\b(\w+)<(\w+)(?:, ?(\w+))?>(?=\()")


def define(head: str, **bodies: str) -> None:
    """Add a function, with a body for each group of dtype kinds, or for one dtype by its name.

        define("T twice(T x)", b="return x;", iufc="return x + x;")

    `T` is the dtype, `R` that of its real part, and `U` the unsigned integer as wide as `R`.
    `STORED` is what a pointer into an array of `T` points at.
    """
    match = re.fullmatch(r"(.+?) (\w+)\((.*)\)", head, re.DOTALL)
    if not match or match[2] in _functions:
        raise ValueError(f"{head!r} is not the head of a new function")
    _functions[match[2]] = _Function(match[1], match[3], bodies)


def for_dtype(table: Mapping[str, str], dtype: DType) -> str | None:
    """The entry under the dtype's name, or else under its kind."""
    by_kind = (
        text for key, text in table.items() if key not in dtypes.BY_NAME and dtype.kind in key
    )
    return table.get(dtype.name) or next(by_kind, None)


def link(text: str, types: Mapping[str, DType]) -> tuple[str, str]:
    """The functions that `text` calls, and `text` with its calls in plain OpenCL C."""
    made: dict[str, str] = {}
    text = _resolve(text, types, made)
    return "".join(made.values()), text


def _resolve(text: str, types: Mapping[str, DType], made: dict[str, str]) -> str:
    known = {**dtypes.BY_NAME, **types}

    def call(match: re.Match[str]) -> str:
        name, *arguments = (part for part in match.groups() if part)
        if name not in {*_functions, "load", "store", "cast"} or not known.keys() >= {*arguments}:
            return match[0]
        chosen = [known[argument] for argument in arguments]
        symbol = "_".join(["rw", name, *(dtype.name for dtype in chosen)])
        if symbol not in made:
            made[symbol] = _instance(symbol, name, chosen, made)  # After those that it calls.
        return symbol

    return _CALL.sub(call, text)


def _instance(symbol: str, name: str, chosen: list[DType], made: dict[str, str]) -> str:
    dtype = chosen[0]
    if name == "load":
        return f"#define {symbol}(p, k) ({spelling.load(dtype, '(p)', '(k)')})\n"
    if name == "store":
        return f"#define {symbol}(p, k, v) ({spelling.store(dtype, '(p)', '(k)', '(v)')})\n"
    if name == "cast":
        return f"#define {symbol}(v) ({spelling.cast(dtype, chosen[1], '(v)')})\n"
    function, real = _functions[name], dtypes.real_of(dtype)
    body = for_dtype(function.bodies, dtype)
    if body is None:
        raise TypeError(f"{name} is not defined for {dtype}")
    text = f"static inline {function.returns} {symbol}({function.parameters}) {{\n{body}\n}}\n"
    text = _resolve(text, {"T": dtype, "R": real}, made)
    words = {
        "T": spelling.value(dtype),
        "R": spelling.value(real),
        "U": spelling.unsigned(dtype),
        "STORED": spelling.stored(dtype),
    }
    return re.sub(r"\b(T|R|U|STORED)\b", lambda match: words[match[0]], text)


# Signed overflow is undefined in C, and wraps in NumPy.
define("T plus(T a, T b)", b="return a | b;", iu="return (T)((U)a + (U)b);", fc="return a + b;")
define(
    "T times(T a, T b)",
    b="return a & b;",
    iu="return (T)(1u * (U)a * (U)b);",
    f="return a * b;",
    c="return (T)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);",
)
define("T conjugate(T a)", biuf="return a;", c="return (T)(a.x, -a.y);")
define("T zero(void)", biufc="return (T)(0);")
define("T one(void)", biuf="return 1;", c="return (T)(1, 0);")
define("bool is_nan(T a)", biu="return 0;", f="return a != a;", c="return any(a != a);")
