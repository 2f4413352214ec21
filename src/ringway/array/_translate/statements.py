"""Read statements."""

from ringway.array._translate import declarations, expressions, values
from ringway.array._translate.reader import Reader
from ringway.array._translate.tokens import Refusal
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
        with r.block():
            return _control(r, word)
    if r.take("return"):
        return _return(r)
    if word := r.take("break", "continue", "goto"):
        label = f" label_{r.name()}" if word == "goto" else ""
        r.expect(";")
        return f"{word}{label};"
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
    if declarations.starts_type(r):
        return f"\n#line {line}\n{declarations.declaration(r)}"
    text = expressions.expression(r).text
    r.expect(";")
    return f"\n#line {line}\n{text};"


def _body(r: Reader) -> str:
    with r.block():
        return f"{{ {_statement(r)} }}"


def _condition(r: Reader, end: str) -> values.Value:
    condition = values.convert(r.out, expressions.expression(r), BOOL)
    r.expect(end)
    r.flow.conditions.append(condition.text)
    return condition


def _control(r: Reader, word: str) -> str:
    if word == "switch":
        chosen = expressions.parenthesized(r).text
        r.flow.conditions.append(chosen)
        return f"switch ({chosen}) {_body(r)}"
    if word == "do":
        body = _body(r)
        r.expect("while")
        r.expect("(")
        condition = _condition(r, ")").text
        r.expect(";")
        return f"do {body} while ({condition});"
    r.take("constexpr")
    r.expect("(")
    if word == "for":
        first = _simple(r)
        condition = "" if r.take(";") else _condition(r, ";").text
        step = "" if r.peek() == ")" else expressions.expression(r).text
        r.expect(")")
        return f"{{ {first} for (; {condition}; {step}) {_body(r)} }}"
    text = f"{word} ({_condition(r, ')').text}) {_body(r)}"
    return f"{text} else {_body(r)}" if word == "if" and r.take("else") else text


def _return(r: Reader) -> str:
    flow = r.flow
    if not flow.early_return and r.varies(" ".join(flow.conditions)):
        flow.early_return = r.last
    if r.take(";"):
        if flow.returns not in (VOID, AUTO):
            raise Refusal(f"this function must return {flow.returns}")
        return "return;"
    if r.peek() == "{":
        value = declarations.braced(r, flow.returns)
    else:
        value = values.decayed(expressions.expression(r))
    r.expect(";")
    if flow.returns == AUTO:
        flow.returns = value.type
    return f"return {values.convert(r.out, value, flow.returns).text};"
