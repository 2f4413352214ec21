import numpy as np
import pytest
from hypothesis import given, settings
from support.arrays import DTYPES, agree, same, sample, views
from support.awkward_numbers import awkward

import ringway.array as cp

COMMON = ["float32", *(pytest.param(t, marks=pytest.mark.broad) for t in ("i1", "u8", "f2", "c8"))]


@pytest.mark.parametrize("dtype", COMMON)
@pytest.mark.parametrize("length", [0, 1, 2, 37])
def test_searchsorted_places_ties_and_nan_as_numpy_does(dtype, length):
    for side in ("left", "right"):
        agree("searchsorted", np.sort(awkward(length, dtype)), awkward((5, 8), dtype, 1), side)


@pytest.mark.broad
def test_searchsorted_promotes_and_takes_a_sorter_or_a_number():
    a = sample(20, "int32")
    agree("searchsorted", a, sample(9) * 30, sorter=np.argsort(a))
    agree("searchsorted", np.sort(a).repeat(2)[::2], 3)


@pytest.mark.broad
@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize("step", [1, -1])
def test_digitize_takes_edges_that_rise_or_fall(right, step):
    agree("digitize", awkward(30), np.array([-1, 0, 0, 1], "f")[::step], right)


@pytest.mark.portable
@pytest.mark.parametrize("equal_nan", [True, False])
@pytest.mark.parametrize("shape", [(), (0,), (6, 11)])
def test_unique_gives_indices_inverse_and_counts(shape, equal_nan):
    agree("unique", awkward(shape), True, True, True, equal_nan=equal_nan, tolerance=0)


@pytest.mark.broad
@pytest.mark.parametrize("dtype", DTYPES)
def test_unique_takes_every_dtype(dtype):
    agree("unique", awkward(30, dtype), return_counts=True, tolerance=0)


@pytest.mark.broad
@pytest.mark.parametrize(
    ("shape", "axis"), [((20, 2), 0), ((2, 15, 2), 1), ((9,), -1), ((3, 0), 0), ((0, 3), 0)]
)
def test_unique_finds_distinct_slices(shape, axis):
    agree("unique", np.sign(sample(shape)), True, True, True, axis, tolerance=0)


@pytest.mark.broad
def test_slices_with_nan_are_equal_only_if_asked():
    a = np.array([[1, np.nan], [0, 2], [1, np.nan]], "f")
    same(cp.unique(cp.asarray(a), axis=0), a[[1, 0]], 0)
    same(cp.unique(cp.asarray(a), axis=0, equal_nan=False), a[[1, 0, 2]], 0)


def test_the_standards_forms_name_their_parts():
    a = awkward((4, 6))
    whole = np.unique_all(a)
    for name in ("unique_all", "unique_counts", "unique_inverse"):
        result = getattr(cp, name)(cp.asarray(a))
        assert result._fields == getattr(np, name)(a)._fields
        same(result, [getattr(whole, field) for field in result._fields], 0)
    same(cp.unique_values(cp.asarray(a)), whole.values, 0)


@settings(max_examples=10)
@given(views())
def test_isin_keeps_the_shape(a):
    agree("isin", a, a.ravel()[::2])
    same(cp.in1d(cp.asarray(a), cp.asarray(a[a > 0]), invert=True), (a <= 0).ravel())


@pytest.mark.broad
@pytest.mark.parametrize("name", ["isin", "intersect1d", "union1d", "setdiff1d", "setxor1d"])
def test_set_routines_agree(name):
    agree(name, awkward((4, 5)), awkward(12, seed=1), tolerance=0)
    agree(name, sample(40, "int8"), sample(30, "int32", 1))
    agree(name, sample(4), sample(0), tolerance=0)


@pytest.mark.broad
@pytest.mark.parametrize("invert", [False, True])
def test_large_integers_of_either_sign_are_compared_exactly(invert):
    signed, unsigned = np.array([2**62, 2**62 + 1, -1]), np.uint64([2**62 + 1, 2**64 - 1])
    agree("isin", signed, unsigned, invert=invert)
    agree("isin", unsigned, signed, invert=invert)


@pytest.mark.broad
def test_set_routines_give_indices_and_trust_assume_unique():
    agree("intersect1d", sample((5, 8), "int32"), sample(50, "int32", 1), return_indices=True)
    agree("setdiff1d", sample(9), sample(9)[::3], assume_unique=True, tolerance=0)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda a: cp.searchsorted(a, a, "middle"), ValueError, "not 'middle'"),
        (lambda a: cp.searchsorted(a[None], a), ValueError, r"not of shape \(1, 3\)"),
        (lambda a: cp.searchsorted(a, a, sorter=a), TypeError, "integers, not float32"),
        (lambda a: cp.searchsorted(a, a, sorter=[0]), ValueError, r"not \(1,\)"),
        (lambda a: cp.unique(a, axis=1), np.exceptions.AxisError, "axis 1"),
        pytest.param(lambda a: cp.digitize(a, a), ValueError, "monoton", marks=pytest.mark.broad),
    ],
)
def test_a_bad_search_is_refused(call, error, text):
    with pytest.raises(error, match=text):
        call(cp.asarray([1, 3, 2], "float32"))
