"""Read statements."""

import itertools

from ringway.array._translate import declarations, expressions, initializers, values
from ringway.array._translate.reader import Reader
from ringway.array._translate.tokens import Refusal, split
from ringway.array._translate.types import AUTO, BOOL, VOID


def sequence(r: Reader, end: str = "") -> str:
    """The statements before `end`, or all that are left."""
    lines = []
    while r.peek() != end:
        lines.append(_statement(r))
    return "\n".join(lines)


def _statement(r: Reader) -> str:
    if r.take("{"):
        with r.block():
            text = sequence(r, "}")
        r.next()
        return f"{{\n{text}\n}}"
    if word := r.take("if", "while", "do", "for", "switch"):
        return {"if": _if, "switch": _switch, "do": _do}.get(word, _loop)(r)
    if r.take("return"):
        return _return(r)
    if word := r.take("break", "continue"):
        if word not in r.flow.exits:
            raise Refusal(f"this {word} is not within a loop")
        r.threads.leaves(r.last)
        r.expect(";")
        return f"{word};"
    if r.take("goto"):
        if ((label := r.name()), ":") not in itertools.pairwise(t.text for t in r.tokens):
            raise Refusal(f"this function has no label {label}")
        r.expect(";")
        return f"goto label_{label};"
    if r.take("case"):
        number = expressions.assignment(r)
        r.expect(":")
        return f"case {values.integer(expressions.known(number), number.type).text}:;"
    if r.peek(1) == ":" and r.peek().isidentifier():
        name, _ = r.next(), r.next()
        return "default:;" if name == "default" else f"label_{name}:;"
    if r.take("using"):
        declarations.alias(r)
        return ""
    return _simple(r)


def _simple(r: Reader) -> str:
    line = r.tokens[r.place].line if r.peek() else 1
    if r.take(";"):
        return ";"
    if declarations.starts_declaration(r):
        return f"\n#line {line}\n{declarations.declaration(r)}"
    text = expressions.expression(r).text
    r.expect(";")
    return f"\n#line {line}\n{text};"


def _body(r: Reader, *exits: str) -> str:
    outer, r.flow.exits = r.flow.exits, r.flow.exits | {*exits}
    with r.block():
        text = _statement(r)
    r.flow.exits = outer
    return f"{{ {text} }}"


def _condition(r: Reader, end: str) -> str:
    if declarations.starts_declaration(r) and r.peek(1) not in ("(", "{", "<", "::"):
        raise Refusal("a condition cannot declare a variable; declare it on the line before")
    condition = values.convert(r.out, expressions.expression(r), BOOL)
    r.expect(end)
    return condition.text


def _if(r: Reader) -> str:
    if r.take("constexpr"):
        holds = expressions.known(expressions.parenthesized(r))
        text = _body(r) if holds else _skip(r)
        return f"{{ {text} {(_skip(r) if holds else _body(r)) if r.take('else') else ''} }}"
    r.expect("(")
    condition = _condition(r, ")")
    with r.threads.under(condition):
        text = f"if ({condition}) {_body(r)}"
        return f"{text} else {_body(r)}" if r.take("else") else text


def _switch(r: Reader) -> str:
    chosen = expressions.parenthesized(r)
    if not chosen.type.integral:
        raise Refusal(f"a switch needs an integer, not {chosen.type}")
    with r.threads.switch(chosen.text):
        return f"switch ({chosen.text}) {_body(r, 'break')}"


def _do(r: Reader) -> str:
    with r.threads.loop(r.last) as tested:
        body = _body(r, "break", "continue")
        r.expect("while")
        r.expect("(")
        tested.append(_condition(r, ")"))
    r.expect(";")
    return f"do {body} while ({tested[0]});"


def _loop(r: Reader) -> str:
    """A `for` or a `while`."""
    start, first, step = r.last, "", ""
    r.expect("(")
    with r.block(), r.threads.loop(start) as tested:
        if start.text == "while":
            tested.append(_condition(r, ")"))
        else:
            first = _simple(r)
            tested.append("" if r.take(";") else _condition(r, ";"))
        with r.threads.under(tested[0]):
            if start.text == "for":
                step = "" if r.peek() == ")" else expressions.expression(r).text
                r.expect(")")
            return f"{{ {first} for (; {tested[0]}; {step}) {_body(r, 'break', 'continue')} }}"


def _skip(r: Reader) -> str:
    """Pass a statement that `if constexpr` leaves out, which need not be valid for these types."""
    if word := r.take("if", "for", "while", "switch"):
        r.take("constexpr")
        r.expect("(")
        r.place = split(r.tokens, r.place - 1)[1]
        _skip(r)
        if word == "if" and r.take("else"):
            _skip(r)
    elif r.peek() == "{":
        r.place = split(r.tokens, r.place)[1]
    elif r.take("do"):
        _skip(r)
        _skip(r)
    else:
        while r.next() != ";":
            pass
    return ";"


def _return(r: Reader) -> str:
    flow, start = r.flow, r.last
    if r.take(";"):
        if flow.returns not in (VOID, AUTO):
            raise Refusal(f"this function must return {flow.returns}")
        r.threads.leaves(start)
        return flow.leave
    if r.peek() == "{":
        value = initializers.braced(r, flow.returns)
    else:
        value = (values.address if flow.refers else values.decayed)(expressions.expression(r))
    r.expect(";")
    r.threads.leaves(start, value.text)
    if flow.returns == AUTO:
        flow.returns = value.type
    return f"return {initializers.convert(r, value, flow.returns).text};"
