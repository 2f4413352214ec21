"""Reductions against NumPy."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import DTYPES, agree, sample, shapes, views

# Each way of sharing out lines: along and across them, whole and split, short, woven and batched.
CUTS = [
    ((4500,), None),
    ((3, 1100), 1),
    ((600, 33), 0),
    ((1500, 3), 0),
    ((300, 3), 1),
    ((2, 2100), 0),
    ((5, 40, 17), 1),
    ((18, 3, 35), (0, 2)),
]


@st.composite
def cases(draw, min_side=0, dtype="float32"):
    a = draw(views(shapes(min_side=min_side), dtype))
    axes = st.lists(st.integers(0, a.ndim - 1), unique=True).map(tuple) if a.ndim else st.none()
    return a, draw(st.none() | axes), draw(st.booleans())


@settings(max_examples=40)
@given(cases())
def test_a_sum_over_any_axes_of_any_view_is_numpys(case):
    a, axis, keepdims = case
    agree("sum", a, axis=axis, keepdims=keepdims)


@pytest.mark.portable
@pytest.mark.parametrize(("shape", "axis"), CUTS)
def test_each_way_of_sharing_out_lines_takes_each_element_once(shape, axis):
    a = sample(shape, "int32").astype("float32")
    agree("sum", a, axis=axis, tolerance=0)
    if not isinstance(axis, tuple):
        agree("argmax", a, axis=axis)
        agree("cumsum", a, axis=axis, tolerance=0)


@pytest.mark.broad
@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype_reduces_as_in_numpy(dtype):
    a = sample((3, 5), dtype)
    for name in ("sum", "prod", "max", "min", "any", "argmin", "mean", "var", "cumsum"):
        agree(name, a, axis=1, tolerance=1e-2 if dtype == "float16" else None)
