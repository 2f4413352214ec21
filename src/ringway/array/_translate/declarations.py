"""Read types, and declarations of variables."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ringway.array._translate import expressions, initializers, structs, types, values
from ringway.array._translate.reader import Reader
from ringway.array._translate.tokens import Refusal
from ringway.array._translate.types import AUTO, CONSTANT, LOCAL, PRIVATE, Type
from ringway.array._translate.values import Value

_QUALIFIERS = (
    *("const", "constexpr", "volatile", "static", "extern", "typedef", "typename"),
    *("__shared__", "__global__", "friend"),
)
_INTEGER_WORDS = ("unsigned", "signed", "char", "short", "int", "long")
_SIMPLE = {
    "void": types.VOID,
    "bool": types.BOOL,
    "float": types.FLOAT,
    "double": types.DOUBLE,
    "auto": AUTO,
}
_STARTS = {
    *_QUALIFIERS,
    *_INTEGER_WORDS,
    *_SIMPLE,
    "struct",
    "class",
    "enum",
    "decltype",
    "__align__",
}
_NAMED_REFERENCE = "an alias or a template's argument cannot be a reference; write & at each use"


class Declarator(NamedTuple):
    name: str
    type: Type
    reference: str  # "&", or "const&" for one that may also be given a copy, or empty.


def starts_type(r: Reader) -> bool:
    ahead, scope = r.past_namespaces()
    word = r.peek(ahead)
    generic = word == "complex" and r.peek(ahead + 1) == "<" and word not in scope
    return generic or word in _STARTS or isinstance(scope.get(word), Type)


def starts_declaration(r: Reader) -> bool:
    """Whether a type is next, and not as the owner of a constant or a function."""
    if r.peek() in _STARTS or not starts_type(r):
        return r.peek() in _STARTS
    start = r.place
    _named(r)
    after, r.place = r.peek(), start
    return after != "::"


def specifiers(r: Reader) -> tuple[Type, set[str]]:
    """The type that a declaration starts with, and words such as `const`."""
    words: list[str] = []
    type = None
    while True:
        if word := r.take(*_QUALIFIERS, *_INTEGER_WORDS):
            words.append(word.removesuffix("expr"))
        elif r.peek() == "__align__":
            structs.alignment(r)  # Arrays and shared memory are aligned for anything.
            words.append("__align__")
        elif type is None and ({*words}.isdisjoint(_INTEGER_WORDS) or r.peek() == "double"):
            type = _named(r)
        else:
            break
    if type is None:
        size = next((n for w, n in (("char", 1), ("short", 2), ("long", 8)) if w in words), 4)
        type = types.of(np.dtype(f"{'u' if 'unsigned' in words else 'i'}{size}"))
    return replace(type, volatile=True) if "volatile" in words else type, set(words)


def _named(r: Reader) -> Type:
    type = _outer(r)
    while r.peek() == "::":
        if type.kind == "unknown" or not type.size:
            r.place += 2  # Nothing is deduced from a template's pattern such as T::value_type.
            return Type("unknown")
        if not isinstance(inner := type.statics.get(r.peek(1)), Type):
            break
        type, r.place = inner, r.place + 2
    return type


def _outer(r: Reader) -> Type:
    scope = r.skip_namespaces()
    word = r.next()
    if word in _SIMPLE:
        return _SIMPLE[word]
    if isinstance(found := scope.get(word), Type):
        generic = word in r.unit.generics and (found.kind == "template" or r.peek() == "<")
        return structs.instance(r, word) if generic else found
    if word == "complex":
        r.expect("<")
        part = type_name(r)
        r.expect(">")
        return types.complex_of(part)
    if word == "decltype":
        return expressions.parenthesized(r).type
    if word not in ("struct", "class", "enum"):
        raise expressions.unknown(word, "type")
    alignment = structs.alignment(r)
    if r.peek() not in ("{", ":", "class", "struct") and r.peek(1) not in ("{", ":"):
        return types.VOID if r.peek(1) == ";" else _named(r)
    return structs.enum(r) if word == "enum" else structs.struct(r, alignment)


def declarator(r: Reader, base: Type, words: Collection[str] = ()) -> Declarator:
    """What follows the specifiers: stars, perhaps a name, and lengths."""
    type, constant = types.fresh(base), "const" in words
    while word := r.take("*", "const", "volatile"):
        type = types.pointer(type) if word == "*" else type
        constant = word == "const" or (constant and word != "*")
    nested = r.peek() == "(" and r.peek(1) in ("*", "&") and r.next() and r.next()
    sign = "&" if nested == "&" else r.take("&", "&&")
    reference = sign and ("const&" if constant or sign == "&&" else "&")
    name = r.next() if r.peek().isidentifier() else ""
    if name == "__attribute__" or r.peek() == "__attribute__":
        raise expressions.unknown("__attribute__")
    if nested:
        r.expect(")")
        if r.peek() == "(":
            raise Refusal("OpenCL has no pointers to functions")
    lengths = []
    while r.take("["):
        lengths.append(0 if r.peek() == "]" else expressions.known(expressions.assignment(r)))
        r.expect("]")
    for length in reversed(lengths):
        if not 0 <= length * type.size < 2**31:
            raise Refusal(f"an array cannot have {length:,} elements")
        type = types.array(type, length)
    return Declarator(name, types.pointer(type) if nested == "*" else type, reference)


def type_name(r: Reader) -> Type:
    _, type, reference = nameless(r)
    if reference:
        raise Refusal(_NAMED_REFERENCE)
    return type


def nameless(r: Reader) -> Declarator:
    """A type as a cast has it."""
    base, words = specifiers(r)
    converts = r.peek() == "(" and r.peek(2) != ")"  # As in float(*p).
    found = Declarator("", base, "") if converts else declarator(r, base, words)
    if found.name:
        raise Refusal(f"{found.name!r} was not expected after the type {found.type}")
    return found


def alias(r: Reader) -> None:
    """What follows `using`."""
    if r.peek(1) == "=":
        name = r.name()
        r.next()
        r.scope[name] = type_name(r)
        r.expect(";")
    else:
        while r.next() != ";":
            pass


def declaration(r: Reader, *, outermost: bool = False) -> str:
    """Up to and with its semicolon."""
    base, words = specifiers(r)
    if base == types.VOID and r.peek(1) == ";":  # A struct that is yet to be defined.
        r.next()
    lines = []
    for _ in r.items(";"):
        name, type, reference = declarator(r, base, words)
        if not name:
            raise Refusal(f"expected a name before {r.peek()!r}")
        if "typedef" in words and reference:
            raise Refusal(_NAMED_REFERENCE)
        if "typedef" in words:
            r.scope[name] = type
        elif "__shared__" in words:
            r.scope[name] = _shared(r, type, words)
        elif outermost or "static" in words:
            r.scope[name] = _constant(r, name, type, words)
        else:
            lines.append(_variable(r, Declarator(name, type, reference), words))
    return " ".join(lines)


def _shared(r: Reader, type: Type, words: set[str]) -> Value:
    """All shared memory is one buffer, so that any function can declare a part of it."""
    if not r.unit.has_blocks:
        raise Refusal("only a RawKernel has blocks, and so shared memory")
    if "volatile" in words or type.volatile:
        raise Refusal(values.LOCKSTEP)
    if "extern" in words and type.kind == "array":
        start = types.pointer(type.element, LOCAL)
        return Value(f"(({r.out.declare(start)})(rw_shared + RW_DYNAMIC))", start)
    if r.place not in r.flow.shared:
        r.flow.shared[r.place] = r.out.shared_bytes
        r.out.shared_bytes += types.aligned(type.size, 16)
    whole = r.out.declare(types.pointer(type, LOCAL))
    return Value(f"(*({whole})(rw_shared + {r.flow.shared[r.place]}))", type, LOCAL)


def _constant(r: Reader, name: str, type: Type, words: set[str]) -> Value:
    if "const" not in words or r.peek() not in ("=", "{", "("):
        raise Refusal(
            f"OpenCL has no variables that outlive a kernel; give {name} a constant value, or "
            "pass it as an argument"
        )
    value = _first_value(r, type)
    assert value
    if not value.text.startswith("{"):
        return value
    if re.search(r"\w\(", value.text):
        raise Refusal(f"on OpenCL the values of {name} cannot come from functions, or be halves")
    symbol = r.out.symbol(name)
    r.out.define(symbol, f"{r.out.declare(value.type, symbol, CONSTANT)} = {value.text};")
    return Value(symbol, value.type, CONSTANT)


def _first_value(r: Reader, type: Type) -> Value | None:
    if r.take("=") or r.peek() == "{":
        return initializers.initializer(r, type)
    if r.take("("):
        return initializers.construct(r, type, expressions.arguments(r))
    return initializers.default(r, type)


def _variable(r: Reader, declared: Declarator, words: set[str]) -> str:
    name, type, reference = declared
    symbol = r.out.symbol(name)
    value: Value | None
    if r.peek() == ":":
        raise Refusal("loops over a range are not supported; count an index")
    if reference:
        r.expect("=")
        value = expressions.assignment(r)
        if values.binds(reference, type, value):
            if type not in (AUTO, value.type):
                raise Refusal(f"a reference to {type} cannot refer to {value.type}")
            place = values.address(value)
            if type.volatile:
                place = values.convert(r.out, place, types.pointer(type))
            r.threads.assigned(symbol, place.text)
            r.scope[name] = values.pointee(Value(symbol, place.type))
            return f"{r.out.declare(place.type, symbol)} = {place.text};"
        value = initializers.convert(r, value, value.type if type == AUTO else type)
    else:
        value = _first_value(r, type)
    type = value.type if value else type
    # Code reads an array of floats as a float4, and the like.
    head = r.out.declare(type, symbol) + " __attribute__((aligned(16)))" * (
        type.kind == "array" and type.alignment < 16
    )
    if value is None:
        r.scope[name] = Value(symbol, type, PRIVATE)
        return f"{head};"
    r.threads.assigned(symbol, value.text)
    r.scope[name] = Value(symbol, type, PRIVATE, value.constant if "const" in words else None)
    return f"{head} = {value.text};"
