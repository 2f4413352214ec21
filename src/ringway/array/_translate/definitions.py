"""Take in a function or a template as tokens, to be translated once it is used."""

from dataclasses import dataclass, field

from ringway.array._translate.reader import Reader, Scope
from ringway.array._translate.tokens import Refusal, Token, split
from ringway.array._translate.types import Type
from ringway.array._translate.values import Value

Template = list[list[Token]]


@dataclass(eq=False)
class Function:
    """As it was written."""

    name: str
    scope: Scope
    template: Template
    head: list[Token]  # What comes before the name.
    parameters: list[list[Token]]
    body: list[Token]
    special: list[Token] | None = None  # Of a specialization: the `<...>` after its name, if any.
    initializers: dict[str, list[Token]] = field(default_factory=dict)  # Each with its brackets.
    owner: Type | None = None  # The struct that it takes as `this`, or else constructs.
    constructs: bool = False
    # By types and kinds of memory. None while it is being translated.
    instances: dict[tuple[object, ...], Value | None] = field(default_factory=dict)
    # By the template's arguments. Instances that are one function in C++ have one shared memory.
    shared: dict[tuple[object, ...], dict[int, int]] = field(default_factory=dict)

    @property
    def is_users(self) -> bool:
        """Whether it is not the prelude's. Only a constructor has no head."""
        return not self.head or bool(self.head[0].source.title)

    def marked(self, word: str) -> bool:
        return any(token.text == word for token in self.head)


def template(r: Reader) -> Template | None:
    """Its parameters, if a template is next."""
    if not r.take("template"):
        return None
    items: Template = []
    if r.take("<"):
        for _ in r.items(">"):
            start = r.place
            while r.peek() not in (",", ">"):
                if r.next() in ("...", "<"):
                    raise Refusal("a template's parameters must be single types or integers")
            items.append(r.tokens[start : r.place])
    return items


def function_name(r: Reader) -> slice | None:
    """Where the name is, if a function is next."""
    start, depth = 0, 0
    while (text := r.peek(start)) not in ("", ";", "=", "{", "["):
        if text == "operator":
            return slice(r.place + start, r.place + start + 2 + (r.peek(start + 1) in ("(", "[")))
        if text == "(" and start and r.peek(start - 1) not in ("__align__", "decltype"):
            if r.peek(start + 1)[:1] in "*-.0123456789":
                return None
            end = start
            while start := start - 1:
                depth += {">": 1, ">>": 2, "<": -1}.get(r.peek(start), 0)
                if not depth and r.peek(start) != "<":
                    break
            return slice(r.place + start, r.place + end)
        start += 1
    return None


def function(r: Reader, template: Template | None, name_at: slice) -> Function | None:
    """None for one that is only declared."""
    head, named = r.tokens[r.place : name_at.start], r.tokens[name_at]
    r.place = name_at.stop
    is_operator = named[0].text == "operator"
    if is_operator and named[-1].text.isidentifier():
        raise Refusal("conversion operators are not translated; write a member function")
    if head and head[-1].text == "::":
        raise Refusal("define this function inside its struct or namespace")
    r.expect("(")
    parameters = _parameters(_bracketed(r)[1:-1])
    while r.take("const", "noexcept"):
        pass
    if r.take("->"):
        head = [token for token in head if token.text != "auto"]
        while r.peek() not in ("{", ";"):
            r.next()
            head.append(r.last)
    name = "".join(token.text for token in named) if is_operator else named[0].text
    found = Function(name, r.scope, template or [], head, parameters, [])
    if template == []:
        found.special = [] if is_operator else named[1:]
    if r.take("="):
        defaulted = r.next() == "default"
        r.expect(";")
        return found if defaulted and not parameters else None
    if r.take(";"):
        r.unit.prototypes.setdefault(name, []).append(parameters)
        return None
    for declared in r.unit.prototypes.get(name, []):
        _add_defaults(parameters, declared)
    while r.take(":", ","):
        member = r.name()
        r.expect("{" if r.peek() == "{" else "(")
        found.initializers[member] = _bracketed(r)
    r.expect("{")
    found.body = _bracketed(r)[1:-1]
    return found


def before_default(item: list[Token]) -> list[Token]:
    texts = [token.text for token in item]
    return item[: texts.index("=")] if "=" in texts else item


def _add_defaults(parameters: list[list[Token]], declared: list[list[Token]]) -> None:
    """From a prototype, if it is this function's. It may name its parameters otherwise, or not."""

    def alike(ours: list[Token], theirs: list[Token]) -> bool:
        a, b = ([token.text for token in before_default(item)] for item in (ours, theirs))
        return b in (a, a[:-1]) or (len(a) > 1 and a[:-1] == b[:-1])

    if len(parameters) == len(declared) and all(map(alike, parameters, declared)):
        for ours, theirs in zip(parameters, declared, strict=True):
            if ours == before_default(ours):
                ours += theirs[len(before_default(theirs)) :]


def _bracketed(r: Reader) -> list[Token]:
    """From the bracket that was just passed to its partner."""
    start = r.place - 1
    r.place = split(r.tokens, start)[1]
    return r.tokens[start : r.place]


def _parameters(tokens: list[Token]) -> list[list[Token]]:
    items: list[list[Token]] = [[]]
    depth, in_default = 0, False
    for token in tokens:
        if token.text == "," and not depth:
            items.append([])
            in_default = False
            continue
        in_default |= token.text == "="
        depth += {"(": 1, "{": 1, ")": -1, "}": -1}.get(token.text, 0)
        depth += 0 if in_default else {"<": 1, ">": -1, ">>": -2}.get(token.text, 0)
        items[-1].append(token)
    return [] if [token.text for token in tokens] in ([], ["void"]) else items
