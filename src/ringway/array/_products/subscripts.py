"""Read einsum's subscripts. A label is a letter, or a number for an axis that `...` stands for."""

import functools
import operator
import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any

Label = str | int
Labels = tuple[Label, ...]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def separated(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts as text, and the operands, from either form of a call."""
    if len(arguments) < 2:
        raise ValueError("einsum needs subscripts and at least one operand")
    if isinstance(arguments[0], str):
        return arguments[0], arguments[1:]
    paired = len(arguments) // 2 * 2
    inputs = ",".join(map(_spelled, arguments[1:paired:2]))
    output = "".join(f"->{_spelled(last)}" for last in arguments[paired:])
    return inputs + output, arguments[:paired:2]


def _spelled(sublist: Sequence[Any]) -> str:
    numbers = [None if item is Ellipsis else operator.index(item) for item in sublist]
    if not all(n is None or 0 <= n < len(_LETTERS) for n in numbers):
        raise ValueError(f"einsum's subscripts must be from 0 to 51, not {list(sublist)}")
    return "".join("..." if n is None else _LETTERS[n] for n in numbers)


@functools.lru_cache(maxsize=1024)
def parsed(text: str, ranks: tuple[int, ...]) -> tuple[tuple[Labels, ...], Labels]:
    """A label for each axis of each operand, and for each axis of the result."""
    left, arrow, right = text.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise ValueError(f"einsum's {text!r} is for {len(terms)} operands, not {len(ranks)}")
    inputs = []
    for place, (term, rank) in enumerate(zip(terms, ranks, strict=True)):
        before, dots, after = _split(term)
        unnamed = rank - len(before) - len(after)
        if unnamed < 0 or (unnamed and not dots):
            raise ValueError(
                f"einsum's {term!r} does not fit operand {place}, which has {rank} dimensions"
            )
        inputs.append((*before, *range(-unnamed, 0), *after))

    counts = Counter(label for labels in inputs for label in labels)
    broadcast = sorted(label for label in counts if isinstance(label, int))
    if not arrow:
        once = sorted(label for label, n in counts.items() if n == 1 and isinstance(label, str))
        return tuple(inputs), (*broadcast, *once)
    before, dots, after = _split(right)
    if broadcast and not dots:
        raise ValueError(
            f"einsum's output {right!r} needs ... for the axes that its operands' cover"
        )
    named = before + after
    if len({*named}) < len(named) or not counts.keys() >= {*named}:
        raise ValueError(
            f"einsum's output may name each subscript of {left!r} once, and no other, not {right!r}"
        )
    return tuple(inputs), (*before, *broadcast, *after)


def _split(term: str) -> tuple[str, ...]:
    match = re.fullmatch(r"([A-Za-z]*)(\.\.\.|)([A-Za-z]*)", term)
    if not match:
        raise ValueError(f"einsum's subscripts must be letters with at most one ..., not {term!r}")
    return match.groups()
