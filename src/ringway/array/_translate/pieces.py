"""Make functions out of the snippets of an ElementwiseKernel or a ReductionKernel."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ringway.array._translate import (
    declarations,
    expressions,
    initializers,
    statements,
    types,
    values,
)
from ringway.array._translate.output import Output
from ringway.array._translate.reader import Reader
from ringway.array._translate.tokens import Source
from ringway.array._translate.types import FLOAT, GLOBAL, HALF, LONG, PRIVATE, VOID, Type
from ringway.array._translate.unit import Unit
from ringway.array._translate.values import Value


class Link(NamedTuple):
    """Something that Ringway's loop has, and a snippet may use."""

    outer: str  # An expression in the loop.
    inner: str  # The parameter of the snippet's function.
    declaration: str


class Variables:
    """The names that snippets see. Only what a snippet uses is passed to its function."""

    def __init__(self, out: Output) -> None:
        self._out = out
        self.names: dict[str, Type | Value] = {}
        self.links: list[Link] = []

    def link(self, outer: str, type: Type) -> Value:
        inner = self._out.symbol("argument")
        self.links.append(Link(outer, inner, self._out.declare(type, inner)))
        return Value(inner, type)

    def value(self, name: str, outer: str, type: Type) -> None:
        """The loop computes with a float where the array holds a half."""
        given = self.link(outer, FLOAT if type == HALF else type)
        self.names[name] = values.convert(self._out, given, type)

    def output(self, name: str, outer: str, type: Type, loaded: bool) -> tuple[str, str]:
        """Returns the statements that go before and after the call."""
        own = Value(f"{outer}_own", type, PRIVATE)
        computed = FLOAT if type == HALF else type
        first = Value(outer, computed) if loaded else values.integer(0)
        self.names[name] = values.pointee(self.link(f"&{own.text}", values.address(own).type))
        return (
            f"{self._out.declare(type, own.text)} = {values.convert(self._out, first, type).text};",
            f"{outer} = {values.convert(self._out, own, computed).text};",
        )

    def raw(self, name: str, outer: str, type: Type, ndim: int) -> None:
        """`OUTER_form` lists the array's size, its shape and its strides."""
        pointer = replace(types.pointer(type, GLOBAL), statics={"index_t": LONG})
        data = self.link(f"({self._out.declare(pointer)}){outer}", pointer)
        size, shape, strides = self.form(f"{outer}_form", ndim)
        members = {"size": size, "shape": shape, "strides": strides, "data": data}
        self.names[name] = Value(
            data.text, pointer, members=members | {"ndim": values.integer(ndim)}
        )

    def form(self, outer: str, ndim: int) -> tuple[Value, Value, Value]:
        form = self.link(f"(long*){outer}", types.pointer(LONG, PRIVATE)).text
        first, second = (
            Value(f"({form} + {1 + k * ndim})", types.array(LONG, ndim)) for k in (0, 1)
        )
        return Value(f"{form}[0]", LONG), first, second

    def indexer(self, name: str, members: Mapping[str, Value]) -> None:
        self.names[name] = Value(name, Type("indexer"), members=members)


def type_named(unit: Unit, source: Source) -> Type:
    with unit.reader(source).blamed() as r:
        type = declarations.type_name(r)
        _expect_end(r)
        unit.out.name(type)
    return type


def formula(unit: Unit, source: Source, seen: Sequence[Variables], type: Type, listed: bool) -> str:
    """A call of a function that gives the type. With `listed`, commas part arguments."""
    source = source._replace(text=source.text or ";")
    with unit.reader(source, unit.scope.new_child(_names(seen))).blamed() as r:
        if r.peek() == "{":
            value = initializers.braced(r, type)
        else:
            given = [expressions.assignment(r)] if r.peek() not in ("", ";") else []
            while r.take(","):
                given.append(expressions.assignment(r))
            if not listed and len(given) > 1:
                given = [Value(f"({', '.join(v.text for v in given)})", given[-1].type)]
            value = initializers.construct(r, type, given)
        r.take(";")
        _expect_end(r)
    return _function(unit, f"return {value.text};", seen, type)


def procedure(unit: Unit, sources: Sequence[Source], seen: Sequence[Variables]) -> str:
    """A call of a function that runs the statements. `continue` and `break` end their source."""
    scope, texts = unit.scope.new_child(_names(seen)).new_child(), []
    for source in sources:
        main = len(sources) == 1 or source is sources[1]
        ended = source._replace(text=f"{source.text}\n;")
        with unit.reader(ended, scope.new_child() if main else scope).blamed() as r:
            r.flow.exits = {"break", "continue"} if main else set()
            text = statements.sequence(r)
        texts.append(f"do {{ {text} }} while (0);" if main else text)
    return _function(unit, "\n".join(texts), seen, VOID) + ";"


def _names(seen: Sequence[Variables]) -> dict[str, Type | Value]:
    return {name: value for variables in seen for name, value in variables.names.items()}


def _expect_end(r: Reader) -> None:
    if r.peek():
        raise expressions.unknown(r.next())


def _function(unit: Unit, body: str, seen: Sequence[Variables], returns: Type) -> str:
    words = set(re.findall(r"\w+", body))
    used = [link for variables in seen for link in variables.links if link.inner in words]
    symbol = unit.out.symbol("snippet")
    unit.out.function(symbol, returns, [link.declaration for link in used], body)
    return f"{symbol}({', '.join(link.outer for link in used)})"
