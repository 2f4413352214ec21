"""Read structs, their templates, and enums.

A member function is filed as `.name`, or as its operator, with its struct as the first parameter.
A constructor is filed as `TYPE()` and a static function as `TYPE::name`, by the type's symbol.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from ringway.array._translate import (
    declarations,
    definitions,
    expressions,
    templates,
    types,
    values,
)
from ringway.array._translate.definitions import Function
from ringway.array._translate.reader import Reader, Scope
from ringway.array._translate.tokens import Refusal, Token, split
from ringway.array._translate.types import GLOBAL, INT, LONG, UINT, ULONG, Type
from ringway.array._translate.values import Value

OWNER = "the struct"  # In a scope, the struct whose member is being read.


@dataclass
class Generic:
    """A template of a struct. Its bodies run from brace to brace."""

    template: definitions.Template
    alignment: int
    body: list[Token]
    special: dict[tuple[Type | int, ...], list[Token]] = field(default_factory=dict)
    instances: dict[tuple[Type | int, ...], Type | None] = field(default_factory=dict)


def alignment(r: Reader) -> int:
    return expressions.known(expressions.parenthesized(r)) if r.take("__align__") else 1


def enum(r: Reader) -> Type:
    scoped = r.take("class", "struct")
    name = r.name() if r.peek() not in ("{", ":") else "unnamed"
    base = declarations.specifiers(r)[0] if r.take(":") else None
    if base and not base.integral:
        raise Refusal(f"an enum is made of integers, not of {base}")
    r.expect("{")
    number, numbers = -1, {}
    with r.block():
        for _ in r.items("}"):
            member = r.name()
            number = expressions.known(expressions.assignment(r)) if r.take("=") else number + 1
            r.scope[member] = values.integer(number, base or _holding([number]))
            numbers[member] = number
    type = replace(base or _holding(numbers.values()), statics={}, tag=r.out.symbol(name))
    type.statics.update({member: values.integer(n, type) for member, n in numbers.items()})
    r.scope.update({name: type} if scoped else {name: type, **type.statics})
    return type


def _holding(numbers: Collection[int]) -> Type:
    """The first integer type that has room for them all."""
    for type in (INT, UINT, LONG):
        if all(values.integer(number, type).constant == number for number in numbers):
            return type
    return ULONG


def struct(r: Reader, least_alignment: int) -> Type:
    name = "unnamed" if r.peek() == "{" else r.name()
    r.scope[name] = type = _body(r, name, least_alignment, ())
    return type


def generic(r: Reader, template: definitions.Template) -> None:
    """What follows `template <...> struct`."""
    least, name = alignment(r), r.name()
    if template and r.peek() == "<":
        raise Refusal("a struct can be specialized only for all of its parameters")
    given = templates.arguments(r)
    if r.take(";"):
        body = []
    else:
        _open(r)
        start, r.place = r.place - 1, split(r.tokens, r.place - 1)[1]
        body = r.tokens[start : r.place]
    if template and (body or name not in r.unit.generics):
        r.unit.generics[name], r.scope[name] = Generic(template, least, body), Type("template")
    elif name not in r.unit.generics:
        raise Refusal(f"{name} is not a template")
    elif body:
        r.unit.generics[name].special[templates.key(_bound(r, name, given).maps[0].values())] = body


def _bound(r: Reader, name: str, given: list[Type | Value]) -> Scope:
    if (scope := templates.bind(r, r.unit.generics[name].template, r.unit.scope, given)) is None:
        raise Refusal(f"these are not the arguments that the template {name} takes")
    return scope


def instance(r: Reader, name: str) -> Type:
    """The struct that a template gives for the arguments that are next."""
    found, scope = r.unit.generics[name], _bound(r, name, templates.arguments(r))
    key = templates.key(scope.maps[0].values())
    if any(map(templates.is_open, key)):
        return Type("struct", arguments=key)
    if key not in found.instances and (body := found.special.get(key, found.body)):
        found.instances[key] = None
        with Reader(r.unit, body, scope).blamed() as inner:
            found.instances[key] = _body(inner, name, found.alignment, key)
    if (type := found.instances.get(key)) is None:
        raise Refusal(f"{name} is not yet defined for these arguments")
    return type


def _open(r: Reader) -> None:
    if r.take(":"):
        raise Refusal("base types are not supported")
    r.expect("{")


def _body(r: Reader, name: str, least_alignment: int, arguments: tuple[Type | int, ...]) -> Type:
    _open(r)
    fields: dict[str, Type] = {}
    defaults: dict[str, list[Token]] = {}
    members: list[Function] = []
    with r.block():
        scope = r.scope
        while not r.take("}"):
            if r.take("public", "private", "protected", ";"):
                r.take(":")
            elif r.take("using"):
                declarations.alias(r)
            elif (template := definitions.template(r)) or definitions.function_name(r):
                members += _member_function(r, name, template)
            elif {r.peek(), r.peek(1)} & {"static", "typedef"}:
                declarations.declaration(r)
            else:
                _fields(r, fields, defaults)
    type = types.struct(r.out.symbol(name), fields, least_alignment)
    type = replace(type, statics=scope.maps[0], arguments=arguments)
    scope[name] = scope[OWNER] = type
    r.unit.defaults[type.name] = defaults, scope
    for function in members:
        filed = function.name
        if function.marked("static"):
            filed = f"{type.name}::{filed}"
        elif not function.marked("friend"):
            function.owner, function.constructs = type, filed == name
            is_operator = not filed.isidentifier()
            filed = f"{type.name}()" if filed == name else filed if is_operator else f".{filed}"
        r.unit.functions.setdefault(filed, []).append(function)
    return type


def _member_function(
    r: Reader, owner: str, template: definitions.Template | None
) -> list[Function]:
    if not (name_at := definitions.function_name(r)):
        raise Refusal("within a struct, only functions can be templates")
    if not (function := definitions.function(r, template, name_at)):
        return []
    if function.marked("virtual") or (function.marked("~") and function.body):
        raise Refusal("virtual functions and destructors are not translated")
    words = [token.text for item in function.parameters for token in item if token.text != "const"]
    if function.name == owner and words[:2] == [owner, "&"] and len(function.parameters) == 1:
        raise Refusal("copy constructors are not translated; without one, each field is copied")
    return [] if function.marked("~") else [function]


def _fields(r: Reader, fields: dict[str, Type], defaults: dict[str, list[Token]]) -> None:
    base, words = declarations.specifiers(r)
    if r.peek() == ";" and base.name.endswith("_unnamed"):
        raise Refusal("a struct within a struct needs a name")
    for _ in r.items(";"):
        member, type, reference = declarations.declarator(r, base, words)
        if not member or reference or "__align__" in words or r.peek() == ":":
            raise Refusal("a field needs a name, and cannot be a reference, bits, or aligned")
        for space in types.spaces_in(type):
            space.join(GLOBAL)
        fields[member], r.scope[member] = type, Value(member, Type("another field"))
        if r.take("=") or r.peek() == "{":
            start, depth = r.place, 0
            while depth or r.peek() not in (",", ";"):
                depth += {"(": 1, "{": 1, ")": -1, "}": -1}.get(r.next(), 0)
            defaults[member] = r.tokens[start : r.place]
