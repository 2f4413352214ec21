import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import DTYPES, agree, same, sample, shapes, views
from support.awkward_numbers import awkward

import ringway.array as cp
from ringway.array._base import context
from ringway.array._sorting import on_cpu, on_gpu


@pytest.fixture
def small_runs(monkeypatch):
    """Many runs, and an odd number of them, from few elements."""
    here = context.current()
    monkeypatch.setattr(on_gpu, "GROUP", 8)
    monkeypatch.setattr(on_cpu, "LEAST_SHARE", 16)
    monkeypatch.setattr(here, "abilities", dataclasses.replace(here.abilities, compute_units=5))


def sorts_stably(a, axis=-1):
    order = np.argsort(a, axis, kind="stable")
    same(cp.argsort(cp.asarray(a), axis), order)
    assert cp.sort(cp.asarray(a), axis).tobytes() == np.take_along_axis(a, order, axis).tobytes()


@pytest.mark.portable
@settings(max_examples=25)
@given(st.data())
def test_any_axis_of_any_view_is_sorted(data):
    a = data.draw(views(shapes(min_dims=1, max_dims=3)))
    axis = data.draw(st.none() | st.integers(-a.ndim, a.ndim - 1))
    assert agree("sort", a, axis, tolerance=0).flags.c_contiguous
    agree("argsort", a, axis, kind="stable")


@pytest.mark.portable
@pytest.mark.parametrize(
    "shape", [(1,), (33,), (64,), (700,), (2, 131), (3, 50), (37, 3), (5, 32), (5, 129)]
)
def test_rows_that_cross_runs_are_sorted_stably(small_runs, shape):
    sorts_stably(awkward(shape))


def test_a_row_that_crosses_a_whole_tile_is_sorted():
    agree("argsort", awkward(1100), kind="stable")


@pytest.mark.broad
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_is_sorted_stably(small_runs, dtype):
    sorts_stably(awkward(40, dtype))
    if context.current().serial:
        sorts_stably(awkward(700, dtype))


def test_complex_numbers_with_nan_go_last_as_in_numpy():
    sorts_stably(awkward((2, 30), "complex64"))


@pytest.mark.parametrize(
    "dtype",
    ["float32", *(pytest.param(t, marks=pytest.mark.broad) for t in ("i1", "i8", "u2", "?", "c8"))],
)
def test_a_descending_sort_is_stable_and_keeps_nan_last(small_runs, dtype):
    a = awkward(70, dtype)
    order = np.argsort(~a if a.dtype.kind in "biu" else -a, kind="stable")
    same(cp.argsort(cp.asarray(a), descending=True), order)
    assert cp.sort(cp.asarray(a), descending=True).tobytes() == a[order].tobytes()


@pytest.mark.big
@pytest.mark.parametrize("shape", [(100_003,), (300, 301), (20_000, 5)])
@pytest.mark.parametrize(
    "pattern",
    [lambda a: a, np.sort, lambda a: -np.sort(a), np.ones_like, np.sign, np.round],
    ids=["random", "sorted", "reversed", "equal", "two", "few"],
)
def test_large_arrays_of_any_pattern_are_sorted(shape, pattern):
    sorts_stably(pattern(sample(shape)))


def test_lexsort_goes_by_the_last_key_first():
    keys = np.round(sample((3, 2, 20)))
    agree("lexsort", keys)
    agree("lexsort", tuple(keys), axis=0)
    agree("lexsort", keys[:, 0, 0])


def test_a_partition_has_its_element_in_place():
    a = sample((3, 9))
    same(cp.partition(cp.asarray(a), [2, -1])[:, 2], np.sort(a)[:, 2], 0)
    same(cp.argpartition(cp.asarray(a), 1, axis=0)[1], np.argsort(a, 0)[1])


def test_the_method_sorts_a_view_in_place():
    def sort_columns(xp, a):
        a[:, ::2].sort(0)
        return a

    agree(sort_columns, sample((4, 5)), tolerance=0)


@pytest.mark.broad
@pytest.mark.parametrize("dtype", ["int8", "float32", "complex64"])
def test_sort_complex_has_numpys_dtype(dtype):
    agree("sort_complex", sample(6, dtype), tolerance=0)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda a: cp.sort(a, 2), np.exceptions.AxisError, "axis 2"),
        (lambda a: cp.sort(a[0, 0]), np.exceptions.AxisError, "dimension 0"),
        (lambda a: cp.argsort(a, kind="bubble"), ValueError, "not 'bubble'"),
        (lambda a: cp.partition(a, 3), ValueError, "among 3 elements, not 3"),
        (lambda a: cp.lexsort([a, a.T]), ValueError, "keys of one shape"),
        (lambda a: cp.lexsort([]), TypeError, "at least one key"),
    ],
)
def test_a_bad_sort_is_refused(call, error, text):
    with pytest.raises(error, match=text):
        call(cp.empty((2, 3), "float32"))
