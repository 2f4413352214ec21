"""The first values of variables and fields: lists in braces, defaults and constructors."""

from ringway.array._translate import expressions, functions, types, values
from ringway.array._translate.definitions import Function
from ringway.array._translate.reader import Reader
from ringway.array._translate.tokens import Refusal
from ringway.array._translate.types import AUTO, Type
from ringway.array._translate.values import Value


def has_constructors(r: Reader, type: Type) -> bool:
    return f"{type.name}()" in r.unit.functions


def convert(r: Reader, value: Value, type: Type, *, cast: bool = False) -> Value:
    """By a constructor, where the type has any."""
    if value.type != type and has_constructors(r, type):
        return functions.call(r, f"{type.name}()", [], [value])
    return values.convert(r.out, value, type, cast=cast)


def construct(r: Reader, type: Type, arguments: list[Value]) -> Value:
    """`T(...)`."""
    if len(arguments) == 1:
        return convert(r, arguments[0], type, cast=True)
    if has_constructors(r, type):
        return functions.call(r, f"{type.name}()", [], arguments)
    if not arguments and (value := default(r, type)):
        return _expression(r, value)
    return values.construct(r.out, type, arguments)


def default(r: Reader, type: Type) -> Value | None:
    """What a variable starts as when it is given nothing, if C++ gives it anything."""
    if type.kind == "c" or has_constructors(r, type):
        return _constructed(r, type)
    return _filled(r, type, []) if type.kind in ("array", "struct") else None


def _constructed(r: Reader, type: Type) -> Value:
    if type.kind == "c":
        return values.construct(r.out, type, [])
    return functions.call(r, f"{type.name}()", [], [])


def _field_default(r: Reader, owner: Type, name: str) -> Value | None:
    defaults, scope = r.unit.defaults[owner.name]
    if name not in defaults:
        return default(r, owner.fields[name])
    with Reader(r.unit, defaults[name], scope).blamed() as inner:
        return initializer(inner, owner.fields[name])


def _filled(r: Reader, type: Type, parts: list[str]) -> Value | None:
    """A list that goes on with defaults. OpenCL C makes zeros of whatever it leaves out."""
    if type.kind == "array":
        each = default(r, type.element) if len(parts) < type.length else None
        rest = [each.text] * (type.length - len(parts)) if each else []
    else:
        defaults = {n: _field_default(r, type, n) for n in list(type.fields)[len(parts) :]}
        rest = [f".m_{name} = {value.text}" for name, value in defaults.items() if value]
    return Value(f"{{{', '.join(parts + rest)}}}", type) if parts or rest else None


def initializer(r: Reader, type: Type) -> Value:
    """For an array or a struct, the text may be a list in braces."""
    if not r.take("{"):
        value = values.decayed(expressions.assignment(r))
        return convert(r, value, value.type if _is_auto(type) else type)
    if not _is_list(r, type):
        return construct(r, type, [expressions.assignment(r) for _ in r.items("}")])
    value = _list(r, type, None)
    r.take(",")
    if r.peek() not in ("}", ""):
        r.next()
        raise Refusal(f"these are more values than {type} holds")
    r.expect("}")
    return value


def _is_list(r: Reader, type: Type) -> bool:
    return type.kind in ("array", "struct") and not has_constructors(r, type)


def _list(r: Reader, type: Type, first: Value | None) -> Value:
    """As many values as the type holds. An inner list may go without its braces."""
    slots, parts = list(type.fields.values()), list[str]()
    room = len(slots) if type.kind == "struct" else type.length or -1
    while len(parts) != room and (first or r.peek() != "}"):
        slot = slots[len(parts)] if slots else type.element
        if first is None and r.peek() == "{":
            value = initializer(r, slot)
        else:
            value, first = first or expressions.assignment(r), None
            if value.type == type and type.kind == "struct" and not parts:
                return value
            inner = _is_list(r, slot) and slot.size and value.type != slot
            value = _list(r, slot, value) if inner else convert(r, value, slot)
        parts.append(value.text)
        if len(parts) == room or r.peek() != "," or r.peek(1) == "}":
            break
        r.next()
    if room < 0:
        type = types.array(type.element, len(parts))
    return _filled(r, type, parts) or Value("{0}", type)


def braced(r: Reader, type: Type) -> Value:
    """A list in braces, as an expression."""
    return _expression(r, initializer(r, type))


def _expression(r: Reader, value: Value) -> Value:
    if value.text.startswith("{"):
        return Value(f"(({r.out.declare(value.type)}){value.text})", value.type)
    return value


def _is_auto(type: Type) -> bool:
    return type == AUTO or (type.kind == "pointer" and _is_auto(type.element))


def of_fields(r: Reader, constructor: Function, made: Value) -> str:
    """The statements that go before a constructor's body."""
    lines, owner = [f"{r.out.declare(made.type, made.text)} = {{0}};"], made.type
    for name, tokens in constructor.initializers.items():
        if name not in owner.fields and name != constructor.name:
            raise Refusal(f"{owner} has no field {name}").at(tokens[0])
    delegates = constructor.name in constructor.initializers
    for name, type in {constructor.name: owner}.items() if delegates else owner.fields.items():
        if name in constructor.initializers:
            with Reader(r.unit, constructor.initializers[name], r.scope).blamed() as inner:
                if not inner.take("("):
                    value: Value | None = initializer(inner, type)
                elif type.kind == "array" and inner.take(")"):
                    value = default(inner, type)
                else:
                    value = construct(inner, type, expressions.arguments(inner))
        else:
            value = _field_default(r, owner, name)
        place = made.text if delegates else f"{made.text}.m_{name}"
        if value and type.kind == "array":
            lines.append(
                f"{{ {r.out.declare(type, 'first')} = {value.text}; for (int k = 0; "
                f"k < {type.size}; k++) ((char*){place})[k] = ((char*)first)[k]; }}"
            )
        elif value:
            lines.append(f"{place} = {_expression(r, value).text};")
    return "\n".join(lines)
