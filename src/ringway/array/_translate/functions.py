"""Choose among functions of one name, and translate the chosen one for its arguments."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ringway.array._translate import (
    builtins,
    declarations,
    expressions,
    initializers,
    statements,
    templates,
    types,
    values,
)
from ringway.array._translate.definitions import Function
from ringway.array._translate.reader import Reader, Scope
from ringway.array._translate.tokens import Refusal
from ringway.array._translate.types import AUTO, PRIVATE, VOID, Type
from ringway.array._translate.values import Value

# What an argument's conversion counts against a function.
_PROMOTED, _CONVERTED, _CONSTRUCTED = 1, 2, 64
# C++ drops a template that two arguments disagree on. Here it is a last resort, since they may
# disagree only because the device has no float64.
_CONTRADICTED = 4096


class Parameter(NamedTuple):
    name: str
    type: Type
    reference: str = ""  # As in a Declarator.
    default: Value | None = None


class _Match(NamedTuple):
    rank: tuple[int, ...]  # The lowest is chosen. It begins with the cost of the conversions.
    function: Function
    scope: Scope
    parameters: list[Parameter]
    arguments: list[Value]


def call(r: Reader, name: str, given: list[Type | Value], arguments: list[Value]) -> Value:
    """`given` are the template's arguments, as far as the call spells them out."""
    matches = _matches(r, name, given, arguments)
    if name in builtins.NAMES and (not matches or matches[0].rank[0]):
        try:
            return builtins.call(r, name, given, arguments)
        except Refusal:
            if not matches:
                raise
    shown = re.sub(r"^u_\d+_|^\.|(?<!operator)\(\)$", "", name)
    if not matches:
        kinds = ", ".join(str(a.type) for a in arguments[name.startswith(".") :])
        raise Refusal(f"no {shown} takes ({kinds})")
    _refuse_ties(shown, matches)
    best = matches[0]
    function, scope = specialized(r, name, best.function, best.scope)
    parameters, passed = [], []
    for p, own, argument in zip(
        best.parameters, parameters_of(r, function, scope), best.arguments, strict=True
    ):
        if p.name == "this" and argument.space is None:
            argument = values.temporary(r.out, argument)
        refers = values.binds(p.reference, p.type, argument)
        value = values.address(argument) if refers else initializers.convert(r, argument, p.type)
        parameters.append(own._replace(reference="&" * refers))
        passed.append(value)
    callee = instance(r, function, scope, parameters, passed)
    if callee.text in r.unit.symbols.waiting:
        r.threads.waits()
    texts = [value.text for value in passed] + ["rw_shared"] * r.unit.has_blocks
    result = Value(f"{callee.text}({', '.join(texts)})", callee.type)
    return values.pointee(result) if callee.space else result


def is_overloaded(r: Reader, sign: str, operands: list[Value]) -> bool:
    """Whether the operator is a function of the user's for these."""
    if any(operand.type.kind == "struct" for operand in operands):
        return True
    if not r.last.source.title or not any(o.type.tag or o.type.kind == "c" for o in operands):
        return False
    matches = _matches(r, f"operator{sign}", [], operands)
    return any(not match.rank[0] and not match.function.template for match in matches)


def _matches(
    r: Reader, name: str, given: list[Type | Value], arguments: list[Value], nested: bool = False
) -> list[_Match]:
    """The best first."""
    candidates = r.unit.functions.get(name, [])[::-1]  # A user's come before the prelude's.
    if name.startswith("operator") and any(a.type.kind == "struct" for a in arguments):
        candidates = [f for f in candidates if f.is_users]
    tried = [_match(r, f, given, arguments, nested) for f in candidates if f.special is None]
    return sorted(filter(None, tried), key=lambda match: match.rank)


def _refuse_ties(name: str, matches: list[_Match]) -> None:
    """C++ would tell them apart by what is lost here, such as `const`, or `long long`."""
    tied = [m.function for m in matches if m.rank == matches[0].rank and m.function.is_users]
    if len({tuple(token.text for token in function.body) for function in tied}) > 1:
        raise Refusal(f"several {name} fit these arguments equally well; give them different names")


def bind(
    r: Reader, function: Function, given: Sequence[Type | Value], actual: Sequence[Type]
) -> Scope | None:
    """The template's parameters, for arguments of these types."""

    def pairs(scope: Scope) -> list[tuple[Type, Type]]:
        return [
            (p.type, type if p.reference or type.kind != "array" else types.pointer(type.element))
            for p, type in zip(parameters_of(r, function, scope), actual, strict=False)
        ]

    return templates.bind(r, function.template, function.scope, given, pairs)


def specialized(r: Reader, name: str, function: Function, scope: Scope) -> tuple[Function, Scope]:
    """The specialization that stands in for a template with these arguments, or else itself."""
    for other in r.unit.functions[name] if function.template else ():
        if other.special is None:
            continue
        with Reader(r.unit, other.special, other.scope).blamed() as inner:
            given = templates.arguments(inner)
        taken = [p.type for p in parameters_of(r, other, other.scope)]
        if taken == [p.type for p in parameters_of(r, function, scope)]:
            bound = bind(r, function, given, taken)
            if bound and _key(bound) == _key(scope):
                return other, other.scope.new_child()
    return function, scope


def _key(scope: Scope) -> tuple[Type | int, ...]:
    return templates.key(scope.maps[0].values())


def parameters_of(r: Reader, function: Function, scope: Scope) -> list[Parameter]:
    owner = None if function.constructs else function.owner
    found = [Parameter("this", owner, "&")] if owner else []
    for item in function.parameters:
        with Reader(r.unit, item, scope).blamed() as inner:
            base, words = declarations.specifiers(inner)
            name, type, reference = declarations.declarator(inner, base, words)
            if type.kind == "array" and not reference:
                type = types.pointer(type.element)
            default = None
            if inner.take("=") and not templates.is_open(type):
                default = initializers.braced(inner, type)
            elif inner.peek() and not templates.is_open(type):
                raise expressions.unknown(inner.next())
        found.append(Parameter(name, type, reference, default))
    return found


def _match(
    r: Reader, function: Function, given: list[Type | Value], arguments: list[Value], nested: bool
) -> _Match | None:
    """`nested` is for the constructor that converts an argument, which cannot use another."""
    is_member = bool(function.owner) and not function.constructs
    if len(arguments) > len(function.parameters) + is_member:
        return None
    if is_member and (not arguments or arguments[0].type != function.owner):
        return None
    if (scope := bind(r, function, given, [argument.type for argument in arguments])) is None:
        return None
    parameters = parameters_of(r, function, scope)
    arguments = arguments + [p.default for p in parameters[len(arguments) :] if p.default]
    if len(arguments) < len(parameters):
        return None
    opened = templates.opened(function.template, function.scope)
    patterns = [p.type for p in parameters_of(r, function, opened)] if function.template else []
    deduced = [Type("unknown", name) for name in list(opened.maps[0])[len(given) :]]
    cost = 0
    for place, (p, argument) in enumerate(zip(parameters, arguments, strict=True)):
        source = argument.type
        if p.type in (source, values.decayed(argument).type):
            if p.reference == "&" and argument.space is None and p.name != "this":
                return None
        elif p.reference == "&":
            return None
        elif values.convertible(argument, p.type) and patterns and patterns[place] in deduced:
            cost += _CONTRADICTED
        elif values.convertible(argument, p.type):
            promotes = source.numeric and types.common(source) == p.type
            promotes |= (source, p.type) == (types.FLOAT, types.DOUBLE)
            promotes |= source.kind == p.type.kind == "half"
            by_class = p.type.kind in ("c", "half")
            cost += _PROMOTED if promotes else _CONSTRUCTED if by_class else _CONVERTED
        elif not nested and _matches(r, f"{p.type.name}()", [], [argument], nested=True):
            cost += _CONSTRUCTED
        else:
            return None
    detail = sum(map(templates.detail, patterns)) + len(patterns) - len(set(patterns))
    rank = (cost, bool(function.template), -detail, function.marked("const"))
    return _Match((*rank, not function.marked("&")), function, scope, parameters, arguments)


def instance(
    caller: Reader,
    function: Function,
    scope: Scope,
    parameters: list[Parameter],
    arguments: list[Value],
) -> Value:
    """The translated function's name and type. It has a space if it returns a reference."""
    unit, passed, given = caller.unit, [a.type for a in arguments], _key(scope)
    varying = [unit.symbols.varies(a.text) for a in arguments]
    spaces = [space.settled() for type in passed for space in types.spaces_in(type)]
    key = (*given, *passed, *spaces, *varying)
    if key in function.instances:
        if (found := function.instances[key]) is None:
            raise Refusal(f"{function.name} calls itself, and OpenCL has no recursion")
        return found
    function.instances[key] = None
    scope, heads = scope.new_child(), []
    made = (
        Value("made", function.owner, PRIVATE) if function.constructs and function.owner else None
    )
    if made:
        _enter(scope, made)
    for p, type, varies in zip(parameters, passed, varying, strict=True):
        variable = Value(unit.out.symbol(p.name), type, PRIVATE)
        if varies:
            unit.symbols.varying.add(variable.text)
        if p.name == "this":
            _enter(scope, values.pointee(variable))
        else:
            scope[p.name] = values.pointee(variable) if p.reference else variable
        heads.append(unit.out.declare(type, variable.text))
    with Reader(unit, function.head, scope).blamed() as r:
        _, returns, reference = (
            ("", VOID, "") if made else declarations.declarator(r, *declarations.specifiers(r))
        )
        unit.out.declare(VOID if returns == AUTO else returns)  # For its checks.
    with Reader(unit, function.body, scope.new_child()).blamed() as r:
        r.flow.refers, r.flow.shared = reference == "&", function.shared.setdefault(given, {})
        r.flow.returns = types.pointer(returns) if r.flow.refers and returns != AUTO else returns
        if made:
            r.flow.leave = f"return {made.text};"
            body = initializers.of_fields(r, function, made) + statements.sequence(r) + r.flow.leave
        else:
            body = statements.sequence(r)
        returns = made.type if made else VOID if r.flow.returns == AUTO else r.flow.returns
    symbol = unit.out.symbol(function.name)
    heads += ["local char* rw_shared"] * unit.has_blocks
    unit.out.function(symbol, returns, heads, body)
    varies = unit.symbols.varies(body) if made else r.threads.result_varies
    (unit.symbols.varying if varies else unit.symbols.uniform).add(symbol)
    if r.threads.barriers:
        unit.symbols.waiting.add(symbol)
    function.instances[key] = found = Value(symbol, returns, PRIVATE if r.flow.refers else None)
    return found


def _enter(scope: Scope, this: Value) -> None:
    scope.update({name: values.field_of(this, name) for name in this.type.fields})
    scope["this"] = values.address(this)
