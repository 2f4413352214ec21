"""Tables of expressions that `ringway.array` and NumPy must treat alike."""

import warnings

import numpy as np
import pytest

import ringway.array as cp
from support.arrays import mirror, same, sample


def _operands():
    return {
        "s": sample(()),
        "v": sample(7),
        "m": sample((5, 4), seed=1).T,
        "t": sample((2, 3, 8), seed=2)[:, ::-1, ::2],
        "e": sample((0, 3)),
        "n": sample((4, 5), "int64", 3),
        "z": sample((3, 2), "complex64", 4),
        "i": np.array([3, 0, 3, 1]),
        "b": sample((4, 5), "bool", 5),
    }


def _evaluate(text, xp):
    """An expression's value, or after statements the operands."""
    operands = {name: a if xp is np else mirror(a) for name, a in _operands().items()}
    names = {"xp": xp, "np": np, **operands}
    try:
        code = compile(text, "<call>", "eval")
    except SyntaxError:
        code = compile(text, "<call>", "exec")
    result = eval(code, names)
    return list(operands.values()) if result is None else result


def alike(text):
    """Assert that the text, with the namespace as `xp`, gives what it does with NumPy."""
    with warnings.catch_warnings(action="ignore"):
        expected = _evaluate(text, np)
    actual = _evaluate(text, cp)
    if isinstance(expected, (bool, int, str)) or (
        isinstance(expected, tuple) and all(type(item) is int for item in expected)
    ):
        assert actual == expected
    else:
        same(actual, expected)


def refused_alike(text):
    """Assert that the text raises the built-in kind of error that it does with NumPy."""
    kinds = (IndexError, TypeError, ValueError, ZeroDivisionError)
    with pytest.raises(kinds) as theirs:
        _evaluate(text, np)
    with pytest.raises(tuple(kind for kind in kinds if isinstance(theirs.value, kind))):
        _evaluate(text, cp)


def each(lines):
    """Run a test for each line."""
    return pytest.mark.parametrize("text", [line.strip() for line in lines.strip().splitlines()])
