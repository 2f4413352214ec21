"""A whole piece of CUDA C: its macros, types, constants and functions."""

from collections import ChainMap
from collections.abc import Mapping, Sequence

from ringway._drivers.contract import Abilities
from ringway.array._translate import builtins, declarations, expressions, prelude
from ringway.array._translate.functions import Function
from ringway.array._translate.output import Output
from ringway.array._translate.preprocess import Preprocessor
from ringway.array._translate.reader import Reader, Scope
from ringway.array._translate.tokens import Refusal, Source, Token, split
from ringway.array._translate.types import Type


class Unit:
    def __init__(
        self,
        device: Abilities,
        options: Sequence[str],
        placeholders: Mapping[str, Type] | None = None,
    ) -> None:
        """With `placeholders` it is for a kernel whose loop Ringway writes, so it has no blocks."""
        self.out = Output(device)
        self.has_blocks = placeholders is None
        self.scope: Scope = ChainMap(builtins.names(self))
        self.functions: dict[str, list[Function]] = {}
        self.varying = {"get_local_id"}  # Symbols that differ among the threads of a block.
        self.waiting = {"barrier"}  # Symbols of functions that wait for the whole block.
        self._preprocessor = Preprocessor(self._evaluate)
        self.read(Source("", prelude.TEXT))
        self.scope.update(placeholders or {})
        self.read(Source("the options", _directives(options)))

    def reader(self, source: Source, scope: Scope | None = None) -> Reader:
        try:
            return Reader(self, self._preprocessor.tokens(source), scope or self.scope)
        except RecursionError:
            raise Refusal("its macros nest too deeply").at(Token("", source, 1)) from None

    def read(self, source: Source) -> None:
        """Take in declarations. Functions are translated only once they are called."""
        with self.reader(source).blamed() as r:
            while r.peek():
                self._outermost(r)

    def _evaluate(self, tokens: list[Token]) -> int:
        return expressions.known(expressions.expression(Reader(self, tokens, self.scope)))

    def _outermost(self, r: Reader) -> None:
        """Namespaces and `extern "C"` are flattened."""
        if r.peek() == "extern" and r.peek(1).startswith('"'):
            r.place += 2
        elif r.take("namespace"):
            while r.next() != "{":
                pass
        elif r.take("using"):
            declarations.alias(r)
        elif not r.take(";", "{", "}"):
            template = _template(r)
            if (name := _function_name(r)) is not None:
                self._function(r, template or [], name)
            elif template is None:
                declarations.declaration(r, outermost=True)
            else:
                raise Refusal("only functions can be templates")

    def _function(self, r: Reader, template: list[list[Token]], name_at: slice) -> None:
        head, name = r.tokens[r.place : name_at.start], "".join(t.text for t in r.tokens[name_at])
        parameters, r.place = split(r.tokens, name_at.stop)
        r.take("noexcept")
        if r.take(";"):
            return
        if name.endswith(">") and not name.startswith("operator"):
            raise Refusal("specializations of templates are not translated; overload the function")
        r.expect("{")
        start, r.place = r.place, split(r.tokens, r.place - 1)[1]
        if [[token.text for token in item] for item in parameters] in ([[]], [["void"]]):
            parameters = []
        function = Function(name, template, head, parameters, r.tokens[start : r.place - 1])
        self.functions.setdefault(name, []).append(function)


def _template(r: Reader) -> list[list[Token]] | None:
    if not r.take("template"):
        return None
    items: list[list[Token]] = []
    if r.take("<"):
        for _ in r.items(">"):
            start = r.place
            while r.peek() not in (",", ">"):
                if r.next() in ("...", "<"):
                    raise Refusal("a template's parameters must be single types or integers")
            items.append(r.tokens[start : r.place])
    return items


def _function_name(r: Reader) -> slice | None:
    """Where the name is, if a function is next."""
    for place in range(r.place + 1, len(r.tokens) - 1):
        before, text = r.tokens[place - 1].text, r.tokens[place].text
        if text == "operator":
            return slice(place, place + 2)
        if text == "(" and before not in ("__align__", "decltype"):
            return None if r.tokens[place + 1].text == "*" else slice(place - 1, place)
        if text in (";", "=", "{", "["):
            break
    return None


def _directives(options: Sequence[str]) -> str:
    """Of the compiler's options only macros change what code means. The rest tune NVIDIA's."""
    lines, words = [], iter(options)
    for option in words:
        if option.startswith(("-D", "--define-macro=")):
            text = option.removeprefix("-D").removeprefix("--define-macro=") or next(words, "")
            name, equals, value = text.partition("=")
            lines.append(f"#define {name} {value if equals else 1}")
        elif option.startswith("-U"):
            lines.append(f"#undef {option[2:] or next(words, '')}")
    return "\n".join(lines)
