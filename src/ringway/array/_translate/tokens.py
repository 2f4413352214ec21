"""Cut source text into tokens that remember where they came from."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ringway._drivers.contract import CompileError

_TOKEN = re.compile(
    r"""(?P<gap>(?:[^\S\n]|\\[^\S\n]*\n|//(?:\\\r?\n|[^\n])*|/\*[\s\S]*?\*/)+)
    |"(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])+'
    |\.?\d(?:[eEpP][-+]|[\w.]|'\w)* | \w+
    |<<<|<<=|>>=|\.\.\.|->|::|\#\#|\+\+|--|<<|>>|&&|\|\||[-+*/%&|^<>=!]=|[\s\S]""",
    re.VERBOSE,
)


class Source(NamedTuple):
    title: str  # Such as "the preamble". Empty for Ringway's own prelude.
    text: str


class Token(NamedTuple):
    text: str
    source: Source
    line: int
    spaced: bool = False
    final: bool = False  # A macro's name within its own expansion, which is never expanded.


class Refusal(Exception):
    """Why something cannot be translated. Whoever knows the line turns it into a CompileError."""

    def at(self, token: Token) -> Exception:
        if not token.source.title:
            return self  # The user's call of the prelude is to blame.
        shown = token.source.text.split("\n")[token.line - 1].strip()
        return CompileError(f"line {token.line} of {token.source.title}: {self}\n    {shown}")


def lines_of(source: Source) -> Iterator[list[Token]]:
    """Each line that has any tokens. A backslash or a comment may carry one over several."""
    line, spaced = 1, False
    found: list[Token] = []
    for match in _TOKEN.finditer(source.text.replace("\ufeff", " ") + "\n"):
        if match[0] == "\n" and found:
            yield found
            found = []
        elif match[0] != "\n" and not match["gap"]:
            found.append(Token(match[0], source, line, spaced))
        spaced = bool(match["gap"])
        line += match[0].count("\n")


def split(tokens: list[Token], start: int) -> tuple[list[list[Token]], int]:
    """The items between the bracket at `start` and its partner, and the place after that."""
    opening = tokens[start].text
    closing = {"(": ")", "{": "}"}[opening]
    items: list[list[Token]] = [[]]
    depth = 0
    for place in range(start + 1, len(tokens)):
        text = tokens[place].text
        if text == closing and not depth:
            return items, place + 1
        depth += (text == opening) - (text == closing)
        if text == "," and not depth:
            items.append([])
        else:
            items[-1].append(tokens[place])
    raise Refusal(f"this {opening!r} is never closed").at(tokens[start])
