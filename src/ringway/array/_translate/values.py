"""Translated expressions, and the conversions and operators between them."""

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ringway.array._translate import types
from ringway.array._translate.output import Output
from ringway.array._translate.tokens import Refusal
from ringway.array._translate.types import BOOL, CUDA_HALF, FLOAT, INT, LONG, UINT, Space, Type

LOCKSTEP = (
    "volatile shared memory counts on a warp's threads keeping in step, which OpenCL does not "
    "promise; use __syncthreads()"
)


@dataclass(frozen=True)
class Value:
    text: str  # Safe to use as an operand.
    type: Type
    space: Space | None = None  # Where it lies, if it can be assigned to.
    constant: int | None = None
    members: Mapping[str, "Value"] = field(default_factory=dict)  # Such as a raw array's size().


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    ">": operator.gt,
    ">=": operator.ge,
    "!=": operator.ne,
}
_FOLDS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _quotient,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "%": lambda a, b: a - b * _quotient(a, b),
    "<<": lambda a, b: a << min(b % 2**32, 64),
    ">>": lambda a, b: a >> min(b % 2**32, 64),
    **_COMPARISONS,
}


def integer(number: int, type: Type = INT) -> Value:
    """Wrapped into the type's range."""
    bits = 8 * type.size
    number = int(number != 0) if type.kind == "b" else number % 2**bits
    text = f"(({type.name}){number}UL)"
    if type.kind == "i" and number >> bits - 1:
        number -= 2**bits
    return Value(str(number) if type == INT and number >= 0 else text, type, constant=number)


def decayed(value: Value) -> Value:
    """An array as a pointer to its first element."""
    if value.type.kind != "array":
        return value
    return Value(value.text, types.pointer(value.type.element, value.space or types.PRIVATE))


def pointee(value: Value) -> Value:
    value = decayed(value)
    if value.type.kind != "pointer":
        raise Refusal(f"a pointer or an array is needed here, not {value.type}")
    return Value(f"(*{value.text})", value.type.element, value.type.space)


def address(value: Value) -> Value:
    if value.space is None:
        raise Refusal("this is not a variable or an element, so it has no address; copy it to one")
    return Value(f"(&{value.text})", types.pointer(value.type, value.space))


def temporary(out: Output, value: Value) -> Value:
    """A copy that has an address."""
    symbol = out.temporary(value.type)
    return Value(f"(*({symbol} = {value.text}, &{symbol}))", value.type, types.PRIVATE)


def field_of(value: Value, name: str) -> Value:
    return Value(f"{value.text}.m_{name}", value.type.fields[name], value.space)


def binds(reference: str, type: Type, value: Value) -> bool:
    """Whether a reference is to the value itself. A constant one may be to a converted copy."""
    return reference == "&" or bool(reference and value.space and type in (value.type, types.AUTO))


def convertible(value: Value, type: Type) -> bool:
    source = decayed(value).type
    if type.kind == "pointer" and source.kind == "pointer":
        return type.element in (source.element, types.VOID)
    if type.kind == "pointer":
        return value.constant == 0
    if type.kind == "b" and source.kind == "pointer":
        return True
    return source == type or (
        source.numeric and type.numeric and (source.kind != "c" or type.kind == "c")
    )


def convert(out: Output, value: Value, type: Type, *, cast: bool = False) -> Value:
    value = decayed(value)
    source, text = value.type, value.text
    recast = cast and (source.kind == type.kind == "pointer" or type.kind == "void")
    if not (recast or convertible(value, type)):
        if cast and {source.kind, type.kind} <= {"pointer", "i", "u"}:
            raise Refusal("addresses cannot be turned into integers, or back, on OpenCL")
        raise Refusal(f"{source} cannot be converted to {type}")
    if type.kind == "pointer":
        for ours, theirs in zip(types.spaces_in(type), types.spaces_in(source), strict=False):
            ours.join(theirs)
        if type.element.volatile and type.space.name == "local":
            raise Refusal(LOCKSTEP)
    elif source == type:
        return Value(text, type, constant=value.constant)
    elif value.constant is not None and type.integral:
        return integer(value.constant, type)
    elif source.kind == "half":
        out.name(source)
        return convert(out, Value(f"rw_from_half({text})", FLOAT), type, cast=cast)
    elif type.kind == "b":
        return Value(f"({text} != 0)", type)
    elif source.kind == "f" and type.integral and re.search(r"[a-z]_", text):
        # A literal, which has no symbol in it, stays a cast: a constant cannot call a function.
        text = _saturated(out, value, type)
    elif type.kind == "half":
        out.name(type)
        return Value(f"rw_to_half({text})", type)
    elif type.kind == "c":
        if source.kind == "c":
            return Value(f"convert_{out.name(type)}({text})", type)
        return construct(out, type, [value, integer(0)])
    return Value(f"(({out.declare(type)}){text})", type)


def _saturated(out: Output, value: Value, type: Type) -> str:
    """NVIDIA's GPUs clamp a float to 32 bits or more. Not every driver makes 0 of a NaN."""
    real, wide = value.type.name, (type if type.size >= 4 else INT if type.kind == "i" else UINT)
    symbol = f"rw_{wide.name}_of_{real}"
    out.define(
        symbol,
        f"static inline {wide.name} {symbol}({out.name(value.type)} x) "
        f"{{ return x != x ? 0 : convert_{wide.name}_sat(x); }}",
    )
    return f"{symbol}({value.text})"


def construct(out: Output, type: Type, arguments: list[Value]) -> Value:
    """`T(...)`."""
    if len(arguments) == 1:
        return convert(out, arguments[0], type, cast=True)
    if not arguments:
        if type.kind == "struct":
            return Value(f"(({out.name(type)}){{0}})", type)
        return convert(out, integer(0), type)
    if type.kind != "c" or len(arguments) != 2:
        raise Refusal(f"{type} cannot be made from {len(arguments)} arguments")
    real, imaginary = (convert(out, part, type.element).text for part in arguments)
    return Value(f"(({out.name(type)})({real}, {imaginary}))", type)


def unary(out: Output, sign: str, value: Value) -> Value:
    if sign == "!":
        return binary(out, "==", convert(out, value, BOOL), integer(0))
    result = CUDA_HALF if value.type == CUDA_HALF else types.common(value.type)
    value = convert(out, value, types.common(value.type))
    if sign == "~" and not value.type.integral:
        raise Refusal(f"~ needs an integer, not {value.type}")
    if (known := value.constant) is not None:
        return integer({"+": known, "-": -known, "~": ~known}[sign], value.type)
    return convert(out, Value(f"({sign}{value.text})", value.type), result)


def binary(out: Output, sign: str, a: Value, b: Value) -> Value:
    a, b = decayed(a), decayed(b)
    if sign in ("&&", "||"):
        a, b = convert(out, a, BOOL), convert(out, b, BOOL)
        if a.constant is not None:
            return a if a.constant == (sign == "||") else b
        return Value(f"({a.text} {sign} {b.text})", BOOL)
    if "pointer" in (a.type.kind, b.type.kind):
        return _on_pointers(out, sign, a, b)
    type = types.common(a.type, b.type)
    if sign in ("%", "&", "|", "^", "<<", ">>") and not type.integral:
        raise Refusal(f"{sign} needs integers, not {a.type} and {b.type}")
    if type.kind == "c":
        return _on_complex(out, sign, a, b, type)
    type = types.common(a.type) if sign in ("<<", ">>") else type
    rounds = a.type == b.type == CUDA_HALF and sign not in _COMPARISONS
    a, b = convert(out, a, type), convert(out, b, type)
    type = BOOL if sign in _COMPARISONS else type
    if a.constant is not None and b.constant is not None and (b.constant or sign not in "/%"):
        return integer(_FOLDS[sign](a.constant, b.constant), type)
    if sign in ("<<", ">>") and not (b.constant is not None and 0 <= b.constant < 8 * type.size):
        return _shifted(out, sign, a, b)
    return convert(out, Value(f"({a.text} {sign} {b.text})", type), CUDA_HALF if rounds else type)


def _shifted(out: Output, sign: str, a: Value, b: Value) -> Value:
    """A shift by the whole width or more shifts out every bit on NVIDIA's GPUs. OpenCL's wraps."""
    name, last = a.type.name, 8 * a.type.size - 1
    symbol = f"rw_shift_{'left' if sign == '<<' else 'right'}_{name}"
    out.define(
        symbol,
        f"static inline {name} {symbol}({name} x, uint n) "
        f"{{ return n > {last} ? x {sign} {last} {sign} 1 : x {sign} n; }}",
    )
    return Value(f"{symbol}({a.text}, {b.text})", a.type)


def _on_pointers(out: Output, sign: str, a: Value, b: Value) -> Value:
    if sign == "+" and a.type.integral:
        a, b = b, a
    if sign in ("+", "-") and b.type.integral:
        return Value(f"({a.text} {sign} {b.text})", a.type)
    if sign != "-" and sign not in _COMPARISONS:
        raise Refusal(f"{sign} is not defined for {a.type} and {b.type}")
    type = a.type if a.type.kind == "pointer" else b.type
    text = f"({convert(out, a, type).text} {sign} {convert(out, b, type).text})"
    return Value(f"((long){text})", LONG) if sign == "-" else Value(text, BOOL)


def _on_complex(out: Output, sign: str, a: Value, b: Value, type: Type) -> Value:
    # A real factor scales both parts, so that an infinite part does not meet a zero.
    scales = (sign in "*/" and b.type.kind != "c") or (sign == "*" and a.type.kind != "c")
    x, y = (
        convert(out, v, type.element if scales and v.type.kind != "c" else type).text
        for v in (a, b)
    )
    if scales or sign in ("+", "-"):
        return Value(f"({x} {sign} {y})", type)
    if sign in ("==", "!="):
        return Value(f"{'all' if sign == '==' else 'any'}({x} {sign} {y})", BOOL)
    if sign in _COMPARISONS:
        raise Refusal(f"{sign} is not defined for complex numbers")
    return Value(f"{'times' if sign == '*' else 'complex_divide'}<{type.dtype}>({x}, {y})", type)


def choice(out: Output, condition: Value, a: Value, b: Value) -> Value:
    condition, a, b = convert(out, condition, BOOL), decayed(a), decayed(b)
    type = b.type if b.type.kind == "pointer" else a.type
    if a.type != b.type and type.kind != "pointer":
        type = types.common(a.type, b.type)
    a, b = convert(out, a, type), convert(out, b, type)
    if condition.constant is not None:
        return a if condition.constant else b
    return Value(f"({condition.text} ? {a.text} : {b.text})", type)
