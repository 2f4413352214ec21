"""The C preprocessor."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ringway.array._translate.tokens import Refusal, Source, Token, lines_of, split

# The prelude has what can be had of these.
_HEADERS = re.compile(
    r"(cuda/std/)?c?(math|float|limits|type_traits|stdint|stddef|stdio|stdlib|assert|complex)(\.h)?"
    r"|(cuda|cuda_runtime|cuda_fp16|math_constants|cuComplex|device_launch_parameters"
    r"|device_functions|vector_types|thrust/complex)\.h|cupy/(complex\.cuh|carray\.cuh"
    r"|atomics\.cuh|float16\.cuh|math_constants\.h)"
)
_MOST_EXPANSIONS = 100_000


class _Macro(NamedTuple):
    parameters: list[str] | None
    body: list[Token]


class Preprocessor:
    def __init__(self, evaluate: Callable[[list[Token]], int]) -> None:
        self._evaluate = evaluate
        self._macros: dict[str, _Macro] = {}
        self._expansions = 0

    def tokens(self, source: Source) -> list[Token]:
        """Macros stay defined for the next source."""
        done: list[Token] = []
        waiting: list[Token] = []
        branches: list[tuple[str, Token]] = []  # Each is "in", "before" or "past" its true part.
        for line in lines_of(source):
            active = all(state == "in" for state, _ in branches)
            if line[0].text != "#":
                waiting += line * active
            elif len(line) > 1:
                done += self._expand(waiting)
                waiting = []
                try:
                    if not self._branch(line, branches, active) and active:
                        self._obey(line[1].text, line[2:])
                except Refusal as refusal:
                    raise refusal.at(line[0]) from None
        if branches:
            raise Refusal("this has no #endif").at(branches[-1][1])
        return done + self._expand(waiting)

    def _branch(self, line: list[Token], branches: list[tuple[str, Token]], active: bool) -> bool:
        word = line[1].text
        if word in ("if", "ifdef", "ifndef"):
            branches.append(("before" if active else "past", line[0]))
        elif word not in ("elif", "else", "endif"):
            return False
        if not branches:
            raise Refusal(f"#{word} has no #if")
        state, start = branches.pop()
        if word != "endif":
            state = "past" if state != "before" else "in" if self._holds(word, line[2:]) else state
            branches.append((state, start))
        return True

    def _holds(self, word: str, rest: list[Token]) -> bool:
        if word == "else":
            return True
        if not rest:
            raise Refusal(f"#{word} needs a condition")
        if word in ("ifdef", "ifndef"):
            return (rest[0].text in self._macros) == (word == "ifdef")
        text = re.sub(
            r"\bdefined (?:\( (\w+) \)|(\w+))",
            lambda match: str(int((match[1] or match[2]) in self._macros)),
            " ".join(token.text for token in rest),
        )
        tokens = self._expand(_retokenized(text, rest[0]))
        numbers = [
            t._replace(text=str(int(t.text == "true"))) if t.text.isidentifier() else t
            for t in tokens
        ]
        wide = [t._replace(text=t.text + "L" * t.text.isdigit()) for t in numbers]
        return bool(self._evaluate(wide))

    def _obey(self, word: str, rest: list[Token]) -> None:
        texts = [token.text for token in rest]
        if word == "define" and rest:
            parameters, end = None, 1
            if texts[1:2] == ["("] and not rest[1].spaced:
                items, end = split(rest, 1)
                parameters = [item[0].text.replace("...", "__VA_ARGS__") for item in items if item]
            self._macros[texts[0]] = _Macro(parameters, rest[end:])
        elif word == "undef" and rest:
            self._macros.pop(texts[0], None)
        elif word == "include":
            if not _HEADERS.fullmatch(header := "".join(texts)[1:-1]):
                raise Refusal(f"the header {header} is not available on OpenCL")
        elif word == "pragma":
            if texts[:1] == ["pack"]:
                raise Refusal("packed structs are not supported")
        elif word == "error":
            raise Refusal(f"#error {' '.join(texts)}")
        elif word not in ("line", "warning"):
            raise Refusal(f"#{word} is not understood")

    def _expand(self, tokens: list[Token], hidden: frozenset[str] = frozenset()) -> list[Token]:
        tokens, done, place = list(tokens), [], 0
        while place < len(tokens):
            token, place = tokens[place], place + 1
            if token.text in hidden:
                token = token._replace(final=True)
            macro = None if token.final else self._macros.get(token.text)
            called = place < len(tokens) and tokens[place].text == "("
            if macro is None or (macro.parameters is not None and not called):
                done.append(token)
                continue
            self._expansions += 1
            if self._expansions > _MOST_EXPANSIONS:
                raise Refusal(f"macros expand more than {_MOST_EXPANSIONS:,} times").at(token)
            arguments = {}
            if macro.parameters is not None:
                items, place = split(tokens, place)
                arguments = _arguments(token, macro.parameters, items)
            result = self._expand(
                self._fill(token, macro, arguments, hidden), hidden | {token.text}
            )
            last = self._macros.get(result[-1].text) if result else None
            if last and last.parameters is not None and result[-1].text != token.text:
                tokens.insert(place, result.pop())  # Its arguments may follow.
            done += result
        return done

    def _fill(
        self, use: Token, macro: _Macro, arguments: dict[str, list[Token]], hidden: frozenset[str]
    ) -> list[Token]:
        filled: list[Token] = []
        joins = False  # Whether anything stands to the left of a ##.
        texts = ["", *(token.text for token in macro.body), ""]
        for before, text, after in zip(texts, texts[1:], texts[2:], strict=False):
            given = arguments.get(text, [use._replace(text=text)])
            if text == "##":
                continue
            if text == "#" and after in arguments:
                continue
            if before == "#" and text in arguments:
                quoted = re.sub(
                    r'["\\]', r"\\\g<0>", "".join(" " * t.spaced + t.text for t in given)
                )
                given = [use._replace(text=f'"{quoted.strip()}"')]
            elif before == "##" and joins and given:
                given = _retokenized(filled.pop().text + given[0].text, use) + given[1:]
            elif after != "##" and text in arguments:
                given = self._expand(given, hidden)
            filled += given
            joins = bool(given) or (joins and before == "##")
        return filled


def _arguments(use: Token, names: list[str], items: list[list[Token]]) -> dict[str, list[Token]]:
    if names[-1:] == ["__VA_ARGS__"]:
        rest = [t for item in items[len(names) - 1 :] for t in [use._replace(text=","), *item]]
        items = [*items[: len(names) - 1], rest[1:]]
    if len(items) != len(names) and (names or items != [[]]):
        raise Refusal(f"{use.text} takes {len(names)} arguments, not {len(items)}").at(use)
    return dict(zip(names, items, strict=False))


def _retokenized(text: str, like: Token) -> list[Token]:
    return [like._replace(text=t.text) for line in lines_of(Source("", text)) for t in line]
