"""A place in the tokens, with the names that are known there."""

import contextlib
import re
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ringway.array._translate.tokens import Refusal, Token
from ringway.array._translate.types import VOID, Type
from ringway.array._translate.values import Value

if TYPE_CHECKING:
    from ringway.array._translate.unit import Unit

Scope = ChainMap[str, Type | Value]


@dataclass
class Flow:
    """What is known about the function that is being translated."""

    returns: Type = VOID
    conditions: list[str] = field(default_factory=list)  # Those that lead to this statement.
    early_return: Token | None = None  # One that only some of a block's threads may take.


class Reader:
    def __init__(self, unit: "Unit", tokens: list[Token], scope: Scope) -> None:
        self.unit, self.out = unit, unit.out
        self.tokens, self.place = list(tokens), 0
        self.scope, self.flow = scope, Flow()

    @property
    def last(self) -> Token:
        return self.tokens[max(0, self.place - 1)]

    def peek(self, ahead: int = 0) -> str:
        """Empty at the end."""
        place = self.place + ahead
        return self.tokens[place].text if place < len(self.tokens) else ""

    def next(self) -> str:
        if not (text := self.peek()):
            raise Refusal("the code ends too soon")
        self.place += 1
        return text

    def take(self, *texts: str) -> str:
        """The next token if it is one of these, and otherwise nothing."""
        return self.next() if self.peek() in texts else ""

    def expect(self, text: str) -> None:
        if text == ">" and self.peek() == ">>":
            self.tokens[self.place] = self.tokens[self.place]._replace(text=">")
        elif not self.take(text):
            raise Refusal(
                f"expected {text!r} before {repr(self.peek()) if self.peek() else 'the end'}"
            )

    def name(self) -> str:
        if not (text := self.next()).isidentifier():
            raise Refusal(f"expected a name, not {text!r}")
        return text

    def skip_namespaces(self) -> None:
        self.take("::")
        while self.peek(1) == "::" and self.peek().isidentifier():
            self.place += 2

    def items(self, closing: str) -> Iterator[None]:
        """Yield once for each item of a list with commas, and pass its closing bracket."""
        while self.peek() != closing:
            yield
            if not self.take(","):
                break
        self.expect(closing)

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        self.scope = self.scope.new_child()
        depth = len(self.flow.conditions)
        yield
        del self.flow.conditions[depth:]
        self.scope = self.scope.parents

    @contextlib.contextmanager
    def blamed(self) -> Iterator["Reader"]:
        """Give refusals their line."""
        try:
            yield self
        except Refusal as refusal:
            raise (refusal.at(self.last) if self.tokens else refusal) from None

    def varies(self, text: str) -> bool:
        """Whether translated code is seen to depend on the thread's index."""
        return not self.unit.varying.isdisjoint(re.findall(r"\w+", text))

    def assigned(self, symbol: str, text: str) -> None:
        if self.varies(text):
            self.unit.varying.add(symbol)

    def waits(self) -> None:
        """Note a barrier."""
        if self.flow.early_return:
            raise Refusal(
                "some threads return here while others go on to __syncthreads(), which on OpenCL "
                "every thread of a block must reach; put the work under an `if` instead"
            ).at(self.flow.early_return)
