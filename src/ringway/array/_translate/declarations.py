"""Read types, and declarations of variables."""

from typing import NamedTuple

import numpy as np

from ringway.array._translate import expressions, types, values
from ringway.array._translate.reader import Reader
from ringway.array._translate.tokens import Refusal
from ringway.array._translate.types import AUTO, CONSTANT, GLOBAL, INT, LOCAL, PRIVATE, Type
from ringway.array._translate.values import Value

_QUALIFIERS = (
    *("const", "constexpr", "volatile", "static", "extern", "typedef", "typename"),
    *("__shared__", "__global__"),
)
_INTEGER_WORDS = ("unsigned", "signed", "char", "short", "int", "long")
_SIMPLE = {
    "void": types.VOID,
    "bool": types.BOOL,
    "float": types.FLOAT,
    "double": types.DOUBLE,
    "auto": AUTO,
}
_STARTS = {*_QUALIFIERS, *_INTEGER_WORDS, *_SIMPLE, "struct", "enum", "decltype", "__align__"}
_LOCKSTEP = (
    "volatile shared memory counts on a warp's threads keeping in step, which OpenCL does not "
    "promise; use __syncthreads()"
)


class Declarator(NamedTuple):
    name: str
    type: Type
    reference: bool


def starts_type(r: Reader, ahead: int = 0) -> bool:
    while r.peek(ahead + 1) == "::":
        ahead += 2
    word = r.peek(ahead)
    generic = word == "complex" and r.peek(ahead + 1) == "<"
    return generic or word in _STARTS or isinstance(r.scope.get(word), Type)


def specifiers(r: Reader) -> tuple[Type, set[str]]:
    """The type that a declaration starts with, and words such as `const`."""
    words: list[str] = []
    type = None
    while True:
        if word := r.take(*_QUALIFIERS, *_INTEGER_WORDS):
            words.append(word.removesuffix("expr"))
        elif r.peek() == "__align__":
            _alignment(r)  # Only shared memory could need it, and that is aligned for anything.
        elif type is None and {*words}.isdisjoint(_INTEGER_WORDS):
            type = _named(r)
        else:
            break
    if type is None:
        size = next((n for w, n in (("char", 1), ("short", 2), ("long", 8)) if w in words), 4)
        type = types.of(np.dtype(f"{'u' if 'unsigned' in words else 'i'}{size}"))
    return type, set(words)


def _named(r: Reader) -> Type:
    r.skip_namespaces()
    word = r.next()
    if word in _SIMPLE:
        return _SIMPLE[word]
    if isinstance(found := r.scope.get(word), Type):
        return found
    if word == "complex":
        r.expect("<")
        part = type_name(r)
        r.expect(">")
        return types.complex_of(part)
    if word == "decltype":
        return expressions.parenthesized(r).type
    if word in ("struct", "enum"):
        return _tagged(r, word)
    raise expressions.unknown(word, "type")


def _alignment(r: Reader) -> int:
    return expressions.known(expressions.parenthesized(r)) if r.take("__align__") else 1


def _tagged(r: Reader, word: str) -> Type:
    alignment = _alignment(r)
    r.take("class")
    if r.peek() != "{" and r.peek(1) not in ("{", ":"):
        return _named(r)
    name = "unnamed" if r.peek() == "{" else r.name()
    if r.peek() == ":":
        raise Refusal("base types are not supported")
    r.expect("{")
    if word == "enum":
        number = -1
        for _ in r.items("}"):
            member = r.name()
            number = expressions.known(expressions.assignment(r)) if r.take("=") else number + 1
            r.scope[member] = values.integer(number)
        r.scope[name] = INT
        return INT
    fields = {}
    while not r.take("}"):
        simple = r.peek(1) not in ("(", ":")
        base, words = specifiers(r) if simple else (INT, set())
        for _ in r.items(";"):
            member, type, reference = declarator(r, base)
            if not simple or reference or "static" in words or r.peek() not in (",", ";"):
                raise Refusal("a struct may hold only plain fields: no functions, defaults or bits")
            for space in types.spaces_in(type):
                space.join(GLOBAL)
            fields[member] = type
    r.scope[name] = type = types.struct(r.out.symbol(name), fields, alignment)
    return type


def declarator(r: Reader, base: Type) -> Declarator:
    """What follows the specifiers: stars, perhaps a name, and lengths."""
    type = types.fresh(base)
    while word := r.take("*", "const", "volatile"):
        type = types.pointer(type) if word == "*" else type
    nested = r.peek() == "(" and r.peek(1) in ("*", "&") and r.next() and r.next()
    reference = bool(r.take("&", "&&")) or nested == "&"
    name = r.next() if r.peek().isidentifier() else ""
    if nested:
        r.expect(")")
        if r.peek() == "(":
            raise Refusal("OpenCL has no pointers to functions")
    lengths = []
    while r.take("["):
        lengths.append(0 if r.peek() == "]" else expressions.known(expressions.assignment(r)))
        r.expect("]")
    for length in reversed(lengths):
        type = types.array(type, length)
    return Declarator(name, types.pointer(type) if nested == "*" else type, reference)


def type_name(r: Reader) -> Type:
    return declarator(r, specifiers(r)[0]).type


def refuse_lockstep(type: Type, words: set[str]) -> None:
    if "volatile" in words and any(space.name == "local" for space in types.spaces_in(type)):
        raise Refusal(_LOCKSTEP)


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
    lines = []
    for _ in r.items(";"):
        name, type, reference = declarator(r, base)
        if not name:
            raise Refusal(f"expected a name before {r.peek()!r}")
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
    if "volatile" in words:
        raise Refusal(_LOCKSTEP)
    if "extern" in words and type.kind == "array":
        start = types.pointer(type.element, LOCAL)
        return Value(f"(({r.out.declare(start)})(rw_shared + RW_DYNAMIC))", start)
    offset, r.out.shared_bytes = (
        r.out.shared_bytes,
        r.out.shared_bytes + types.aligned(type.size, 16),
    )
    whole = r.out.declare(types.pointer(type, LOCAL))
    return Value(f"(*({whole})(rw_shared + {offset}))", type, LOCAL)


def _constant(r: Reader, name: str, type: Type, words: set[str]) -> Value:
    if "const" not in words or r.peek() not in ("=", "{"):
        raise Refusal(
            f"OpenCL has no variables that outlive a kernel; give {name} a constant value, or "
            "pass it as an argument"
        )
    r.take("=")
    value = initializer(r, type)
    if value.type.kind not in ("array", "struct"):
        return value
    symbol = r.out.symbol(name)
    r.out.define(symbol, f"{r.out.declare(value.type, symbol, CONSTANT)} = {value.text};")
    return Value(symbol, value.type, CONSTANT)


def _variable(r: Reader, declared: Declarator, words: set[str]) -> str:
    name, type, reference = declared
    symbol, value = r.out.symbol(name), None
    if reference and "const" not in words:
        r.expect("=")
        value = values.address(expressions.assignment(r))
        if type not in (AUTO, value.type.element):
            raise Refusal(f"a reference to {type} cannot refer to {value.type.element}")
        r.scope[name] = values.pointee(Value(symbol, value.type))
        return f"{r.out.declare(value.type, symbol)} = {value.text};"
    if r.take("=") or r.peek() == "{":
        value = initializer(r, type)
    elif r.take("("):
        value = values.construct(r.out, type, expressions.arguments(r))
    elif type.kind == "c":
        value = values.construct(r.out, type, [])
    elif r.peek() == ":":
        raise Refusal("loops over a range are not supported; count an index")
    if value is None:
        r.scope[name] = Value(symbol, type, PRIVATE)
        return f"{r.out.declare(type, symbol)};"
    refuse_lockstep(value.type, words)
    r.assigned(symbol, value.text)
    r.scope[name] = Value(symbol, value.type, PRIVATE, value.constant if "const" in words else None)
    return f"{r.out.declare(value.type, symbol)} = {value.text};"


def initializer(r: Reader, type: Type) -> Value:
    """For an array or a struct, the text may be a list in braces."""
    if not r.take("{"):
        value = values.decayed(expressions.assignment(r))
        return values.convert(r.out, value, value.type if _is_auto(type) else type)
    if type.kind not in ("array", "struct"):
        return values.construct(r.out, type, [expressions.assignment(r) for _ in r.items("}")])
    slots, parts = iter(type.fields.values()), []
    flat = type.kind == "array" and r.peek() != "{"
    for _ in r.items("}"):
        slot = type.element if type.kind == "array" else next(slots, None)
        if slot is None:
            raise Refusal(f"{type} has only {len(type.fields)} fields")
        while slot.kind == "array" and r.peek() != "{":
            slot = slot.element
        parts.append(initializer(r, slot).text)
    if type.kind == "array" and not type.length:
        each = type.element.size // slot.size if flat and parts and slot else 1
        type = types.array(type.element, -(-len(parts) // each))
    return Value(f"{{{', '.join(parts) or 0}}}", type)


def braced(r: Reader, type: Type) -> Value:
    """A list in braces, as an expression."""
    value = initializer(r, type)
    return Value(f"(({r.out.name(type)}){value.text})", type) if type.kind == "struct" else value


def _is_auto(type: Type) -> bool:
    return type == AUTO or (type.kind == "pointer" and _is_auto(type.element))
