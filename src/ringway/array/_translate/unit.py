"""A whole piece of CUDA C: its macros, types, constants and functions."""

from collections import ChainMap
from collections.abc import Mapping, Sequence

from ringway._drivers.contract import Abilities
from ringway.array._translate import (
    builtins,
    declarations,
    definitions,
    expressions,
    prelude,
    structs,
)
from ringway.array._translate.definitions import Function
from ringway.array._translate.divergence import Symbols
from ringway.array._translate.output import Output
from ringway.array._translate.preprocess import Preprocessor
from ringway.array._translate.reader import Reader, Scope
from ringway.array._translate.tokens import Refusal, Source, Token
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
        self.prototypes: dict[str, list[list[list[Token]]]] = {}  # Each one's parameters.
        self.generics: dict[str, structs.Generic] = {}
        self.defaults: dict[str, tuple[dict[str, list[Token]], Scope]] = {}  # Of structs' fields.
        self._namespaces: list[str] = []
        self._homes: dict[str, str] = {}  # The namespace of each of the user's names.
        self.symbols = Symbols()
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
        r = Reader(self, tokens, self.scope)
        value = expressions.expression(r)
        if r.peek():
            raise Refusal(f"this condition is not understood from {r.peek()!r} on")
        return expressions.known(value)

    def _outermost(self, r: Reader) -> None:
        if r.peek() == "extern" and r.peek(1).startswith('"'):
            r.place += 2
        elif r.take("namespace"):
            name = ""
            while (word := r.next()) != "{":
                name += word
            self._namespaces.append(name)
        elif r.take("{"):
            self._namespaces.append("")
        elif r.take("}"):
            del self._namespaces[-1:]
        elif not r.take(";"):
            before = dict(self.scope.maps[0]) if r.tokens[r.place].source.title else None
            names = self._definition(r)
            if before is not None:
                names += [n for n, now in self.scope.maps[0].items() if before.get(n) is not now]
                self._claim(names)

    def _definition(self, r: Reader) -> list[str]:
        """Returns the name of the function, if it is one."""
        template = definitions.template(r)
        if template is not None and r.take("struct", "class"):
            structs.generic(r, template)
        elif template is None and r.take("using"):
            declarations.alias(r)
        elif name_at := definitions.function_name(r):
            if function := definitions.function(r, template, name_at):
                self.functions.setdefault(function.name, []).append(function)
                return [function.name]
        elif template is None:
            declarations.declaration(r, outermost=True)
        else:
            raise Refusal("only functions and structs can be templates")
        return []

    def _claim(self, names: list[str]) -> None:
        """Namespaces are flattened, so a name can be in only one."""
        home = "::".join(filter(None, self._namespaces))
        for name in filter(str.isidentifier, set(names) - {"unnamed"}):
            if self._homes.setdefault(name, "" if name in builtins.NAMES else home) != home:
                raise Refusal(f"{name} is also a name outside this namespace; rename one of them")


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
