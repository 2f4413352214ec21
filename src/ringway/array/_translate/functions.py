"""Choose among functions of one name, and translate the chosen one for its arguments."""

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from ringway.array._translate import builtins, declarations, expressions, statements, types, values
from ringway.array._translate.reader import Reader, Scope
from ringway.array._translate.tokens import Refusal, Token
from ringway.array._translate.types import AUTO, PRIVATE, VOID, Type
from ringway.array._translate.values import Value

if TYPE_CHECKING:
    from ringway.array._translate.unit import Unit


@dataclass(eq=False)
class Function:
    """As it was written."""

    name: str
    template: list[list[Token]]
    head: list[Token]  # What comes before the name.
    parameters: list[list[Token]]
    body: list[Token]
    # By types and kinds of memory. None while it is being translated.
    instances: dict[tuple[object, ...], Value | None] = field(default_factory=dict)

    @property
    def is_kernel(self) -> bool:
        return any(token.text == "__global__" for token in self.head)


class Parameter(NamedTuple):
    name: str
    type: Type
    reference: bool = False
    words: frozenset[str] = frozenset()
    default: Value | None = None


class _Match(NamedTuple):
    cost: int
    function: Function
    scope: Scope
    parameters: list[Parameter]
    arguments: list[Value]


def call(r: Reader, name: str, given: list[Type | Value], arguments: list[Value]) -> Value:
    """`given` are the template's arguments, as far as the call spells them out."""
    candidates = reversed(r.unit.functions.get(name, []))  # A user's come before the prelude's.
    matches = [m for f in candidates if (m := _match(r.unit, f, given, arguments))]
    best = min(matches, key=lambda match: match.cost, default=None)
    if name in builtins.NAMES and (best is None or best.cost > 1):
        try:
            return builtins.call(r, name, given, arguments)
        except Refusal:
            if best is None:
                raise
    if best is None:
        raise Refusal(f"no {name} takes ({', '.join(str(a.type) for a in arguments)})")
    passed = [
        values.address(argument) if p.reference else values.convert(r.out, argument, p.type)
        for p, argument in zip(best.parameters, best.arguments, strict=True)
    ]
    parameters = [
        p._replace(type=value.type.element if p.reference else value.type)
        for p, value in zip(best.parameters, passed, strict=True)
    ]
    callee = instance(r.unit, best.function, best.scope, parameters, [v.type for v in passed])
    if callee.text in r.unit.waiting:
        r.waits()
    texts = [value.text for value in passed] + ["rw_shared"] * r.unit.has_blocks
    return Value(f"{callee.text}({', '.join(texts)})", callee.type)


def bind(
    unit: "Unit", function: Function, given: list[Type | Value], arguments: list[Value]
) -> Scope | None:
    """The template's parameters: given, deduced, or else at their defaults."""
    scope = unit.scope.new_child()
    names = [_before_default(item)[-1].text for item in function.template]
    if len(given) > len(names):
        return None
    scope.update({name: Type("unknown", name) for name in names})
    scope.update(zip(names, given, strict=False))
    for item, name in zip(function.template, names, strict=True):
        if name not in names[: len(given)] and item[0].text not in ("typename", "class"):
            scope[name] = values.integer(1)  # Until its default is read.
    if len(given) < len(names):
        for p, argument in zip(parameters_of(unit, function, scope), arguments, strict=False):
            _deduce(p.type, (argument if p.reference else values.decayed(argument)).type, scope)
    for item, name in list(zip(function.template, names, strict=True))[len(given) :]:
        found = scope[name]
        if isinstance(found, Value) or found.kind == "unknown":
            if not (default := item[len(_before_default(item)) + 1 :]):
                return None
            with Reader(unit, default, scope).blamed() as r:
                scope[name] = expressions.template_argument(r)
    return scope


def _before_default(item: list[Token]) -> list[Token]:
    texts = [token.text for token in item]
    return item[: texts.index("=")] if "=" in texts else item


def _deduce(pattern: Type, actual: Type, scope: Scope) -> None:
    if pattern.kind == "unknown":
        if scope[pattern.name] == pattern:
            scope[pattern.name] = types.fresh(actual)
    elif pattern.target and actual.target and pattern.kind == actual.kind:
        _deduce(pattern.target, actual.target, scope)


def parameters_of(unit: "Unit", function: Function, scope: Scope) -> list[Parameter]:
    found = []
    for item in function.parameters:
        with Reader(unit, item, scope).blamed() as r:
            base, words = declarations.specifiers(r)
            name, type, reference = declarations.declarator(r, base)
            if type.kind == "array" and not reference:
                type = types.pointer(type.element)
            default = expressions.assignment(r) if r.take("=") else None
            if r.peek():
                raise expressions.unknown(r.next())
        reference = reference and ("const" not in words or type.kind == "array")
        found.append(Parameter(name, type, reference, frozenset(words), default))
    return found


def _match(
    unit: "Unit", function: Function, given: list[Type | Value], arguments: list[Value]
) -> _Match | None:
    if len(arguments) > len(function.parameters):
        return None
    if (scope := bind(unit, function, given, arguments)) is None:
        return None
    parameters = parameters_of(unit, function, scope)
    arguments = arguments + [p.default for p in parameters[len(arguments) :] if p.default]
    if len(arguments) < len(parameters):
        return None
    cost = int(bool(function.template))
    for p, argument in zip(parameters, arguments, strict=True):
        if p.reference:
            if argument.type != p.type:
                return None
        elif not values.convertible(argument, p.type):
            return None
        elif values.decayed(argument).type != p.type:
            promotes = argument.type.numeric and types.common(argument.type) == p.type
            cost += 2 if promotes or (argument.type, p.type) == (types.FLOAT, types.DOUBLE) else 4
    return _Match(cost, function, scope, parameters, arguments)


def instance(
    unit: "Unit", function: Function, scope: Scope, parameters: list[Parameter], passed: list[Type]
) -> Value:
    """The translated function's name, and the type that it returns."""
    bound = [v if isinstance(v, Type) else v.text for v in scope.maps[0].values()]
    key = (*bound, *passed, *(s.settled() for type in passed for s in types.spaces_in(type)))
    if key in function.instances:
        if (found := function.instances[key]) is None:
            raise Refusal(f"{function.name} calls itself, and OpenCL has no recursion")
        return found
    function.instances[key] = None
    scope, heads = scope.new_child(), []
    for p, type in zip(parameters, passed, strict=True):
        declarations.refuse_lockstep(type, set(p.words))
        variable = Value(unit.out.symbol(p.name), type, PRIVATE)
        scope[p.name] = values.pointee(variable) if p.reference else variable
        heads.append(unit.out.declare(type, variable.text))
    with Reader(unit, function.head, scope).blamed() as r:
        returns = declarations.type_name(r)
        unit.out.declare(VOID if returns == AUTO else returns)  # For its checks.
    with Reader(unit, function.body, scope).blamed() as r:
        r.flow.returns = returns
        body = statements.sequence(r)
        returns = VOID if r.flow.returns == AUTO else r.flow.returns
    symbol = unit.out.symbol(function.name)
    heads += ["local char* rw_shared"] * unit.has_blocks
    unit.out.function(symbol, returns, heads, body)
    r.assigned(symbol, body)
    if not unit.waiting.isdisjoint(re.findall(r"\w+", body)):
        unit.waiting.add(symbol)
    function.instances[key] = found = Value(symbol, returns)
    return found
