"""A place in the tokens, with the names that are known there."""

import contextlib
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ringway.array._translate.divergence import Divergence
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
    refers: bool = False  # Whether it returns a reference, as a pointer.
    exits: set[str] = field(default_factory=set)  # Which of break and continue may stand here.
    leave: str = "return;"
    shared: dict[int, int] = field(default_factory=dict)  # Each declaration's offset, by its place.


class Reader:
    def __init__(self, unit: "Unit", tokens: list[Token], scope: Scope) -> None:
        self.unit, self.out = unit, unit.out
        self.tokens, self.place = list(tokens), 0
        self.scope, self.flow = scope, Flow()
        self.threads = Divergence(unit.symbols)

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
            half = self.tokens[self.place]._replace(text=">")
            self.tokens[self.place : self.place + 1] = half, half
        if not self.take(text):
            raise Refusal(
                f"expected {text!r} before {repr(self.peek()) if self.peek() else 'the end'}"
            )

    def name(self) -> str:
        if not (text := self.next()).isidentifier():
            raise Refusal(f"expected a name, not {text!r}")
        return text

    def past_namespaces(self) -> tuple[int, Scope]:
        """How far ahead the next name itself is, and where to look it up."""
        ahead = int(self.peek() == "::")
        while self.peek(ahead + 1) == "::" and self.peek(ahead).isidentifier():
            if isinstance(self.scope.get(self.peek(ahead)), Type):
                break
            ahead += 2
        return ahead, self.unit.scope if ahead else self.scope

    def skip_namespaces(self) -> Scope:
        ahead, scope = self.past_namespaces()
        self.place += ahead
        return scope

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
        yield
        self.scope = self.scope.parents

    @contextlib.contextmanager
    def blamed(self) -> Iterator["Reader"]:
        """Give refusals their line."""
        try:
            yield self
        except Refusal as refusal:
            raise (refusal.at(self.last) if self.tokens else refusal) from None
        except RecursionError:
            deep = Refusal("this nests too deeply, or a template calls itself without end")
            raise (deep.at(self.last) if self.tokens else deep) from None
