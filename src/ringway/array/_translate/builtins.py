"""CUDA's names that become OpenCL's. The prelude builds the others out of these."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ringway.array._translate import atomics, types, values
from ringway.array._translate.reader import Reader
from ringway.array._translate.tokens import Refusal
from ringway.array._translate.types import BOOL, FLOAT, INT, UINT, VOID, Type
from ringway.array._translate.values import Value

if TYPE_CHECKING:
    from ringway.array._translate.unit import Unit

_REAL = {
    1: """acos acosh asin asinh atan atanh cbrt ceil cos cosh cospi erf erfc exp exp10 exp2 expm1
        fabs floor lgamma log log10 log1p log2 logb rint round rsqrt sin sinh sinpi sqrt tan tanh
        tgamma trunc""",
    2: "atan2 copysign fdim fmax fmin fmod hypot nextafter pow remainder",
    3: "fma",
}
# These share their code with the ufuncs.
_COMPLEX = "acos acosh asin asinh atan atanh cos cosh exp log pow sin sinh sqrt tan tanh"
_INDICES = {
    "threadIdx": "get_local_id",
    "blockIdx": "get_group_id",
    "blockDim": "get_local_size",
    "gridDim": "get_num_groups",
}
_FENCE = "CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE"


def names(unit: "Unit") -> dict[str, Type | Value]:
    found: dict[str, Type | Value] = {
        **dict.fromkeys(("half", "__half"), types.CUDA_HALF),
        "float16": types.HALF,
        "__widest_float": unit.out.widest_float,
        "true": values.integer(1, BOOL),
        "false": values.integer(0, BOOL),
        "INFINITY": Value("INFINITY", FLOAT),
        "NAN": Value("NAN", FLOAT),
    }
    for name, function in _INDICES.items() if unit.has_blocks else ():
        axes = {axis: Value(f"((uint){function}({k}))", UINT) for k, axis in enumerate("xyz")}
        found[name] = Value(name, Type("dim3"), members=axes)
    return found


def _floats(r: Reader, arguments: list[Value]) -> Type:
    type = types.common(*(argument.type for argument in arguments))
    return r.out.widest_float if type.integral else type


def _applied(r: Reader, function: str, type: Type, arguments: list[Value]) -> Value:
    texts = ", ".join(values.convert(r.out, argument, type).text for argument in arguments)
    return Value(f"{function}({texts})", type)


def _math(name: str, single: bool, r: Reader, arguments: list[Value]) -> Value:
    type = FLOAT if single else _floats(r, arguments)
    if type.kind != "c":
        return _applied(r, name, type, arguments)
    if name not in _COMPLEX.split():
        raise Refusal(f"{name} is not defined for complex numbers")
    return _applied(r, f"complex_{name.replace('pow', 'power')}<{type.dtype}>", type, arguments)


def _test(name: str, r: Reader, arguments: list[Value]) -> Value:
    type = _floats(r, arguments)
    text = _applied(r, name, type, arguments).text
    return Value(
        f"{'all' if name == 'isfinite' else 'any'}({text})" if type.kind == "c" else text, BOOL
    )


def _extreme(name: str, r: Reader, arguments: list[Value]) -> Value:
    type = types.common(*(argument.type for argument in arguments))
    first, second = (values.convert(r.out, argument, type).constant for argument in arguments)
    if first is not None and second is not None:
        return values.integer((min if name == "min" else max)(first, second), type)
    if type.kind == "c":
        raise Refusal(f"{name} is not defined for complex numbers")
    return _applied(r, name if type.integral else f"f{name}", type, arguments)


def _absolute(r: Reader, arguments: list[Value]) -> Value:
    type = types.common(arguments[0].type)
    text = _applied(r, "abs" if type.integral else "fabs", type, arguments).text
    return Value(f"(({type.name}){text})", type)


def _native(name: str, r: Reader, arguments: list[Value]) -> Value:
    """For the prelude, which passes the right types. The result is of the first."""
    return Value(f"{name}({', '.join(a.text for a in arguments)})", arguments[0].type)


def _barrier(r: Reader, arguments: list[Value]) -> Value:
    if not r.unit.has_blocks:
        raise Refusal("only a RawKernel has blocks, and so __syncthreads()")
    r.threads.waits()
    return Value(f"barrier({_FENCE})", VOID)


def _printf(r: Reader, arguments: list[Value]) -> Value:
    if not arguments or arguments[0].type != types.STRING:
        raise Refusal("printf needs a literal string first")
    shown = [values.convert(r.out, a, FLOAT) if a.type.kind == "half" else a for a in arguments]
    return Value(f"printf({', '.join(value.text for value in shown)})", INT)


def _limit(r: Reader, name: str, type: Type) -> Value:
    if type.kind in ("i", "u") and name in ("min", "lowest", "max"):
        whole = np.iinfo(type.dtype)
        return values.integer(whole.max if name == "max" else whole.min, type)
    if type.kind not in ("f", "half"):
        raise Refusal(f"numeric_limits<{type}>::{name} is not available")
    real = np.finfo(type.dtype)
    numbers = {"min": real.tiny, "lowest": real.min, "max": real.max, "epsilon": real.eps}
    if special := {"infinity": "INFINITY", "quiet_NaN": "NAN"}.get(name):
        return values.convert(r.out, Value(special, FLOAT), type)
    text = f"({float(numbers[name]).hex()}{'f' * (type.size < 8)})"
    return values.convert(r.out, Value(text, type if type.plain else FLOAT), type)


# Each with its number of arguments.
_FUNCTIONS: dict[str, tuple[int | None, Callable[[Reader, list[Value]], Value]]] = {
    **{
        spelled: (count, partial(_math, name, spelled != name))
        for count, listed in _REAL.items()
        for name in listed.split()
        for spelled in (name, f"{name}f", f"__{name}f")
    },
    **{name: (1, partial(_test, name)) for name in ("isnan", "isinf", "isfinite", "signbit")},
    **{name: (2, partial(_extreme, name)) for name in ("min", "max")},
    **dict.fromkeys(("abs", "labs", "llabs"), (1, _absolute)),
    **{
        f"__cl_{name}": (None, partial(_native, name))
        for name in ("clz", "popcount", "mul_hi", "ldexp", "frexp", "modf")
    },
    **dict.fromkeys(
        ("__threadfence", "__threadfence_block"),
        (0, lambda *_: Value(f"mem_fence({_FENCE})", VOID)),
    ),
    "__syncthreads": (0, _barrier),
    "printf": (None, _printf),
}
_LIMITS = {
    f"__limit_{name}" for name in ["min", "lowest", "max", "epsilon", "infinity", "quiet_NaN"]
}
NAMES = {*_FUNCTIONS, *atomics.OPERATIONS, *_LIMITS, "__bits_as", "__same"}


def call(r: Reader, name: str, given: list[Type | Value], arguments: list[Value]) -> Value:
    if name == "__same" and len(given) == 2:
        return values.integer(given[0] == given[1], BOOL)
    type = given[0] if given and isinstance(given[0], Type) else None
    if name in _LIMITS or name == "__bits_as":
        if type is None:
            raise Refusal("a type is needed between < and >")
        if name in _LIMITS:
            return _limit(r, name.removeprefix("__limit_"), type)
        return Value(f"as_{r.out.name(type)}({arguments[0].text})", type)
    count, function = _FUNCTIONS.get(name, (3 if name == "atomicCAS" else 2, None))
    if count not in (None, len(arguments)):
        raise Refusal(f"{name} takes {count} arguments, not {len(arguments)}")
    if function is None:
        return atomics.call(r.out, name, arguments)
    return function(r, [values.convert(r.out, a, type) for a in arguments] if type else arguments)
