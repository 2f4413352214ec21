"""Work out what a template's parameters stand for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ringway.array._translate import declarations, expressions, types, values
from ringway.array._translate.definitions import Template, before_default
from ringway.array._translate.reader import Reader, Scope
from ringway.array._translate.types import INT, Type
from ringway.array._translate.values import Value

Pairs = Callable[[Scope], Iterable[tuple[Type, Type]]]
_OPEN = Type("i", "?", 4)  # The type of an integer that is yet to be deduced.


def arguments(r: Reader) -> list[Type | Value]:
    """Those between < and >, if that is next."""
    return [_argument(r) for _ in r.items(">")] if r.take("<") else []


def _argument(r: Reader) -> Type | Value:
    if declarations.starts_declaration(r):
        return declarations.type_name(r)
    value = expressions.additive(r)
    return value if value.type == _OPEN else values.integer(expressions.known(value), value.type)


def key(given: Iterable[Type | Value]) -> tuple[Type | int, ...]:
    """An integer that is yet to be deduced is an unknown type here."""
    return tuple(
        v
        if isinstance(v, Type)
        else Type("unknown", v.text)
        if v.type == _OPEN
        else expressions.known(v)
        for v in given
    )


def opened(template: Template, outer: Scope) -> Scope:
    """With each parameter yet to be deduced."""
    scope = outer.new_child()
    for head in filter(None, map(before_default, template)):
        name, is_type = head[-1].text, head[0].text in ("typename", "class")
        scope[name] = Type("unknown", name) if is_type else Value(name, _OPEN, constant=1)
    return scope


def bind(
    r: Reader,
    template: Template,
    outer: Scope,
    given: Sequence[Type | Value],
    pairs: Pairs | None = None,
) -> Scope | None:
    """The parameters as given, as deduced from `pairs` of patterns and types, or by default."""
    if len(given) > len(template):
        return None
    scope = opened(template, outer)
    names = list(scope.maps[0])
    kinds = [Type if isinstance(scope[name], Type) else Value for name in names]
    undecided = {name: scope[name] for name in names[len(given) :]}
    scope.update(zip(names, given, strict=False))
    for pattern, actual in pairs(scope) if pairs and undecided else ():
        _deduce(pattern, actual, scope, undecided)
    for item, name, kind in zip(template, names, kinds, strict=False):
        head = before_default(item)
        if name in undecided:
            if not (default := item[len(head) + 1 :]):
                return None
            with Reader(r.unit, default, scope).blamed() as inner:
                scope[name] = _argument(inner)
        if not isinstance(found := scope[name], kind):
            return None
        if isinstance(found, Value) and found.type != _OPEN:
            with Reader(r.unit, head, scope).blamed() as inner:
                type = declarations.declarator(inner, *declarations.specifiers(inner)).type
            scope[name] = values.integer(expressions.known(found), type if type.integral else INT)
    return scope


def _deduce(
    pattern: Type | int, actual: Type | int, scope: Scope, undecided: dict[str, Type | Value]
) -> None:
    if isinstance(pattern, int):
        return
    if pattern.kind == "unknown" and pattern.name in undecided:
        del undecided[pattern.name]
        scope[pattern.name] = (
            values.integer(actual)
            if isinstance(actual, int)
            else replace(types.fresh(actual), volatile=False)
        )
    elif isinstance(actual, Type) and pattern.kind == actual.kind:
        for inner, given in zip(pattern.parts, actual.parts, strict=False):
            _deduce(inner, given, scope, undecided)


def is_open(part: Type | int) -> bool:
    """Whether any of it is yet to be deduced."""
    return isinstance(part, Type) and (part.kind == "unknown" or any(map(is_open, part.parts)))


def detail(part: Type | int) -> int:
    """Of two templates that fit, the one whose patterns say more is chosen."""
    if isinstance(part, int):
        return 1
    return (part.kind != "unknown") + sum(map(detail, part.parts))
