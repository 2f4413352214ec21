"""Read expressions."""

import ast
import re

import numpy as np

from ringway.array._translate import (
    builtins,
    declarations,
    functions,
    initializers,
    structs,
    templates,
    types,
    values,
)
from ringway.array._translate.reader import Reader
from ringway.array._translate.tokens import Refusal
from ringway.array._translate.types import INT, LONG, UINT, ULONG, Type
from ringway.array._translate.values import Value

_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_BINDING = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}
_ASSIGNMENTS = ("=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=")
_INTEGER = re.compile(r"(0x[\da-f]+|0b[01]+|0[0-7]*|[1-9]\d*)(u?l{0,2}|l{1,2}u)")
_FLOAT = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|0x[\da-f.]+p[-+]?\d+)(f?)")
_REASONS = {
    r"__shfl\w*|__(ballot|any|all|match_\w+|reduce_\w+)(_sync)?|__syncwarp|__activemask|warpSize": (
        "OpenCL 1.2 has no warps; use shared memory and __syncthreads()"
    ),
    r"(surf|tex)(\dD|Cubemap)\w*|cuda(Texture|Surface)Object_t|texture": "there are no textures",
    r"asm|__asm__|__asm": "PTX runs only on NVIDIA's driver",
    r"malloc|free|new|delete": "an OpenCL kernel cannot allocate memory",
    r"curand\w*": "there is no cuRAND; pass in an array of random numbers",
    r"union|virtual|try|throw|__attribute__": "that part of C++ is not translated",
    r"threadIdx|blockIdx|blockDim|gridDim": "only a RawKernel has blocks; i is the position here",
    r"(__)?(half2|nv_bfloat16\w*|nv_fp8\w*)": "of CUDA's small floats there is only half",
    r"clock|clock64": "an OpenCL kernel has no clock",
    r"__global|__kernel|get_global_id": "the code must be CUDA C, not OpenCL C",
}


def unknown(word: str, what: str = "name") -> Refusal:
    for pattern, reason in _REASONS.items():
        if re.fullmatch(pattern, word):
            return Refusal(f"{word} cannot be translated: {reason}")
    if not word.isidentifier():
        return Refusal(f"{word!r} was not expected here")
    return Refusal(f"the {what} {word} is not declared, nor is it a part of CUDA that Ringway has")


def known(value: Value) -> int:
    if value.constant is None:
        raise Refusal("an integer constant is needed here")
    return value.constant


def expression(r: Reader) -> Value:
    value = assignment(r)
    while r.take(","):
        last = values.decayed(assignment(r))
        value = Value(f"({value.text}, {last.text})", last.type)
    return value


def parenthesized(r: Reader) -> Value:
    r.expect("(")
    value = expression(r)
    r.expect(")")
    return value


def arguments(r: Reader) -> list[Value]:
    """After the opening bracket."""
    return [assignment(r) for _ in r.items(")")]


def assignment(r: Reader) -> Value:
    target = _binary(r, 0)
    if r.take("?"):
        first = expression(r)
        r.expect(":")
        return values.choice(r.out, target, first, assignment(r))
    if sign := r.take(*_ASSIGNMENTS):
        given = initializers.braced(r, target.type) if r.peek() == "{" else assignment(r)
        if target.type.kind == "struct" and (sign != "=" or _assigns(r, target.type, given.type)):
            return functions.call(r, f"operator{sign}", [], [target, given])
        return _assign(r, sign, target, given)
    return target


def _assigns(r: Reader, type: Type, given: Type) -> bool:
    """Whether a struct has an operator= of its own for a value of the given type."""
    own = [f for f in r.unit.functions.get("operator=", []) if f.owner == type]
    if given != type:
        return bool(own)
    if any(functions.parameters_of(r, f, f.scope)[-1].type == type for f in own if not f.template):
        return True
    for part in [type.element] if type.kind == "array" else type.fields.values():
        if _assigns(r, part, part):
            raise Refusal(f"{part} has an operator=, so assign each field of this one by itself")
    return False


def _assign(r: Reader, sign: str, target: Value, value: Value) -> Value:
    if target.space is None or target.space.name == "constant":
        raise Refusal(f"what stands before {sign} cannot be changed")
    r.threads.assigned(target.text, value.text + f" {target.text}" * (sign != "="))
    if sign == "=":
        value = initializers.convert(r, value, target.type)
    elif _is_as_in_c(sign, target.type, value.type):
        values.binary(r.out, sign[:-1], target, value)  # For its checks.
    else:
        return functions.call(r, f"operator{sign}", [], [target, value])
    return Value(f"({target.text} {sign} {value.text})", target.type)


def _is_as_in_c(sign: str, target: Type, given: Type) -> bool:
    """Whether OpenCL C's compound assignment does what CUDA's does."""
    if sign in ("<<=", ">>=") or (target.integral and given.kind == "f") or target.tag:
        return False
    return (target.plain or target.kind == "pointer") and given.plain


def additive(r: Reader) -> Value:
    """An expression that a > ends."""
    return _binary(r, _BINDING["+"])


def _binary(r: Reader, level: int) -> Value:
    value = _unary(r)
    while _BINDING.get(r.peek(), -1) >= level:
        sign = r.next()
        other = _binary(r, _BINDING[sign] + 1)
        if functions.is_overloaded(r, sign, [value, other]):
            value = functions.call(r, f"operator{sign}", [], [value, other])
        else:
            value = values.binary(r.out, sign, value, other)
    return value


def _unary(r: Reader) -> Value:
    if sign := r.take("+", "-", "!", "~"):
        value = _unary(r)
        if functions.is_overloaded(r, sign, [value]):
            return functions.call(r, f"operator{sign}", [], [value])
        return values.unary(r.out, sign, value)
    if sign := r.take("++", "--"):
        if functions.is_overloaded(r, sign, [value := _unary(r)]):
            return functions.call(r, f"operator{sign}", [], [value])
        return _assign(r, f"{sign[0]}=", value, values.integer(1))
    if sign := r.take("*", "&"):
        return (values.pointee if sign == "*" else values.address)(_unary(r))
    if r.take("sizeof"):
        if not (size := (_cast(r) or _unary(r)).type.size):
            raise Refusal("the size of this is not known")
        return values.integer(size, ULONG)
    if cast := _cast(r):
        if r.peek() == "{":
            return initializers.braced(r, cast.type)
        if cast.reference == "&":
            return _reinterpreted(r, _unary(r), cast.type)
        return initializers.convert(r, _unary(r), cast.type, cast=True)
    return _postfix(r, _primary(r))


def _reinterpreted(r: Reader, value: Value, type: Type) -> Value:
    place = values.convert(r.out, values.address(value), types.pointer(type), cast=True)
    return values.pointee(place)


def _cast(r: Reader) -> "declarations.Declarator | None":
    """A type in brackets, if one is next."""
    start = r.place
    if r.take("(") and declarations.starts_type(r):
        cast = declarations.nameless(r)
        if r.take(")"):
            return cast
    r.place = start
    return None


def _postfix(r: Reader, value: Value) -> Value:
    while sign := r.take("[", ".", "->", "++", "--", *["("] * (value.type.kind == "struct")):
        if sign == "(":
            value = functions.call(r, "operator()", [], [value, *arguments(r)])
        elif sign == "[":
            value = _element(r, value, expression(r))
            r.expect("]")
        elif sign in (".", "->"):
            value = _member(r, value if sign == "." else values.pointee(value), r.name())
        elif functions.is_overloaded(r, sign, [value, values.integer(0)]):
            value = functions.call(r, f"operator{sign}", [], [value, values.integer(0)])
        elif value.space and (value.type.plain or value.type.kind == "pointer"):
            r.threads.assigned(value.text, value.text)
            value = Value(f"({value.text}{sign})", value.type)
        else:
            raise Refusal(f"{sign} needs a variable that is an integer, a float or a pointer")
    return value


def _element(r: Reader, array: Value, index: Value) -> Value:
    if array.type.kind == "struct":
        return functions.call(r, "operator[]", [], [array, index])
    if "shape" in array.members and index.type.kind in ("array", "pointer"):
        shape, flat = array.members["shape"], "0"
        for axis in range(shape.type.length):
            flat = f"({flat}) * {shape.text}[{axis}] + {index.text}[{axis}]"
        index = Value(flat, LONG)
    if not index.type.integral:
        raise Refusal(f"an index must be an integer, not {index.type}")
    first = values.pointee(array)
    return Value(f"{array.text}[{index.text}]", first.type, first.space)


def _member(r: Reader, value: Value, name: str) -> Value:
    if name in value.members:
        if r.take("("):
            r.expect(")")
        return value.members[name]
    if name in value.type.fields:
        return values.field_of(value, name)
    if _has_method(r, value.type, name):
        return _called(r, f".{name}", [value])
    if value.type.kind == "struct" and (found := _static(r, value.type, name)):
        return found
    if value.type.kind == "c" and name in ("real", "imag"):
        r.expect("(")
        part = Value(f"{value.text}.{'x' if name == 'real' else 'y'}", value.type.element)
        if given := arguments(r):
            return _assign(r, "=", Value(part.text, part.type, value.space), given[0])
        return part
    raise Refusal(f"{value.type} has no member {name}")


def _has_method(r: Reader, type: Type, name: str) -> bool:
    return any(function.owner == type for function in r.unit.functions.get(f".{name}", []))


def _static(r: Reader, type: Type, name: str) -> Value | None:
    if f"{type.name}::{name}" in r.unit.functions:
        return _called(r, f"{type.name}::{name}", [])
    found = type.statics.get(name)
    return found if isinstance(found, Value) else None


def _called(r: Reader, name: str, first: list[Value]) -> Value:
    given = templates.arguments(r)
    if name == "numeric_limits":
        r.expect("::")
        name = f"__limit_{r.name()}"
    if r.peek() == "<<<":
        raise Refusal("an OpenCL kernel cannot launch another")
    if not r.take("("):
        raise Refusal("a function can only be called, as OpenCL has no pointers to functions")
    return functions.call(r, name, given, first + arguments(r))


def _primary(r: Reader) -> Value:
    if r.peek() == "(":
        return parenthesized(r)
    if declarations.starts_type(r):
        type = declarations.specifiers(r)[0]
        if r.take("::"):
            if not (static := _static(r, type, name := r.name())):
                raise Refusal(f"{type} has no member {name}")
            return static
        if r.peek() == "{":
            return initializers.braced(r, type)
        r.expect("(")
        return initializers.construct(r, type, arguments(r))
    scope = r.skip_namespaces()
    word = r.next()
    if word == "[":
        raise Refusal("lambdas are not translated; write a __device__ function")
    if not word.isidentifier():
        return _literal(r, word)
    if word in ("static_cast", "reinterpret_cast", "const_cast"):
        r.expect("<")
        _, type, reference = declarations.nameless(r)
        r.expect(">")
        if reference and word == "static_cast":
            value = parenthesized(r)
            return value if value.type == type else initializers.convert(r, value, type, cast=True)
        if reference:
            return _reinterpreted(r, parenthesized(r), type)
        return initializers.convert(r, parenthesized(r), type, cast=True)
    if isinstance(found := scope.get(word), Value) and (
        r.peek() != "(" or found.type.kind == "struct"
    ):
        return found
    if isinstance(owner := scope.get(structs.OWNER), Type):
        if _has_method(r, owner, word) and isinstance(this := scope.get("this"), Value):
            return _called(r, f".{word}", [values.pointee(this)])
        if static := _static(r, owner, word):
            return static
    if word in r.unit.functions or word in builtins.NAMES or word == "numeric_limits":
        return _called(r, word, [])
    raise Refusal(f"{word} is not a function") if found else unknown(word)


def _literal(r: Reader, word: str) -> Value:
    if word[0] == '"' and len(word) > 1:
        while r.peek().startswith('"'):
            word += r.next()
        return Value(re.sub(r"(%[-+ #\d.]*)(ll|z)", r"\1l", word), types.STRING)
    if re.fullmatch(r"'([ -~]|\\[0nrt'\\]|\\x[\da-fA-F]{2})'", word) and word != r"'\'":
        return values.integer(ord(ast.literal_eval(word)), types.of(np.dtype("i1")))
    text = word.lower().replace("'", "")
    if match := _INTEGER.fullmatch(text):
        digits, suffix = match.groups()
        decimal = digits[0] != "0"
        number = int(digits, 8 if digits.isdigit() and not decimal else 0)
        for type in (INT, UINT, LONG, ULONG):
            allowed = "u" not in suffix if type.kind == "i" else "u" in suffix or not decimal
            fits = number <= np.iinfo(type.dtype).max and (type.size == 8 or "l" not in suffix)
            if fits and (allowed or type == ULONG):
                return values.integer(number, type)
    elif (match := _FLOAT.fullmatch(text)) and not match[1].isdigit():
        type = types.FLOAT if match[2] else r.out.widest_float
        return Value(match[1] + "f" * (type == types.FLOAT), type)
    raise unknown(word)
