"""Reductions against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import DTYPES, agree, same, sample, shapes, views

import ringway.array as cp

# Lines that lie along memory and across it: whole and split, short, woven and batched.
CUTS = [
    ((4500,), None),
    ((3, 1100), 1),
    ((600, 33), 0),
    ((1500, 3), 0),
    ((300, 3), 1),
    ((2, 4200), 0),
    ((5, 42, 17), 1),
    ((18, 3, 35), (0, 2)),
]
ODD = [np.nan, -np.inf, np.inf, -0.0, 0.0, -1.5, 2.0]
PLAIN = ["sum", "prod", "max", "min", "argmax", "argmin", "mean", "var", "std"]


@pytest.fixture
def short_runs(monkeypatch):
    """Make a CPU split lines that are short enough for Oclgrind."""
    monkeypatch.setattr(cp._kernels.lines, "_SHORTEST_RUN", 2048)


@st.composite
def cases(draw, min_side=0):
    a = draw(views(shapes(min_side=min_side)))
    axes = st.lists(st.integers(0, a.ndim - 1), unique=True).map(tuple) if a.ndim else st.none()
    return a, draw(st.none() | axes), draw(st.booleans())


@settings(max_examples=40)
@given(cases())
def test_a_sum_over_any_axes_of_any_view_is_numpys(case):
    a, axis, keepdims = case
    agree("sum", a, axis=axis, keepdims=keepdims)


@settings(max_examples=20)
@given(cases(min_side=1))
def test_extremes_and_the_first_of_tied_ones_are_numpys_in_any_view(case):
    a, axis, keepdims = case
    a[...] = np.round(a)
    agree("max", a, axis=axis, keepdims=keepdims, tolerance=0)
    agree("argmax", a, axis=axis[0] if axis else None, keepdims=keepdims)


@pytest.mark.portable
@pytest.mark.usefixtures("short_runs")
@pytest.mark.parametrize(("shape", "axis"), CUTS)
def test_each_way_of_sharing_out_lines_takes_each_element_once(shape, axis):
    a = sample(shape, "int32").astype("float32")
    agree("sum", a, axis=axis, tolerance=0)
    agree("argmax", a.T, axis=None if isinstance(axis, tuple) else axis and -1 - axis)


@pytest.mark.big
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((700_001,), 0), ((3, 200_003), 1), ((200_003, 3), 0), ((1001, 700), 0), ((70, 9001), 0)],
)
def test_long_lines_are_split_and_merged(shape, axis):
    a = sample(shape, "int32").astype("float32")
    agree("sum", a, axis=axis, tolerance=0)
    agree("argmax", a, axis=axis)
    agree("argmax", np.sort(a, axis), axis=axis)
    agree("argmax", a.T)


@pytest.mark.big
@pytest.mark.parametrize("kind", ["constant", "uniform"])
def test_a_long_float32_sum_is_within_a_few_roundings_and_repeats(kind):
    a = np.full(2**24, 0.1, "float32")
    if kind == "uniform":
        a = np.random.default_rng(0).random(2**24, "float32")
    ours = cp.asarray(a)
    (total,) = {float(ours.sum()) for _ in range(3)}
    assert total == pytest.approx(a.sum(dtype="float64"), rel=2**-20)


@pytest.mark.slow
@pytest.mark.big
def test_counts_and_positions_pass_32_bits():
    if not cp.empty((), "int8")._context.serial:
        pytest.skip("a simulated GPU takes minutes over this many elements")
    a = cp.broadcast_to(cp.asarray([[0], [0], [1]], "uint8"), (3, 2**31 + 5))
    assert (int(cp.count_nonzero(a)), int(a.argmax())) == (2**31 + 5, 2**32 + 10)


def test_any_does_not_stop_before_the_one_true_element():
    for place in (0, 8191, 8192, 8999):
        a = cp.zeros(9000, bool)
        a[place] = True
        assert a.any()
    assert not a[:-1].any()


def test_a_variance_is_not_lost_beneath_a_large_mean():
    a = 10_000 + sample((2, 500))
    same(cp.asarray(a).var(axis=1), a.astype("float64").var(axis=1).astype("float32"), 1e-4)


@pytest.mark.broad
def test_float16_is_added_in_float32():
    a = cp.full(3000, 100, "float16")
    assert (float(a.mean()), float(a.var()), float((a / 100).sum())) == (100, 0, 3000)


@pytest.mark.broad
@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype_reduces_as_in_numpy(dtype):
    a = sample((3, 5), dtype)
    for name in ("sum", "prod", "max", "min", "any", "argmin", "var"):
        agree(name, a, axis=1, tolerance=1e-2 if dtype == "float16" else None)


@pytest.mark.broad
@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "uint64"])
def test_the_ends_of_an_integers_range_are_found(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    a = np.array([[low, low], [high, high], [low, high], [high, low]], dtype)
    for name in ("max", "min", "argmax", "argmin", "ptp"):
        agree(name, a, axis=1)


@pytest.mark.broad
@pytest.mark.parametrize("name", [*PLAIN, *(f"nan{name}" for name in PLAIN), "all", "any"])
def test_nans_infinities_and_zeros_go_as_in_numpy(name):
    pairs = np.array([(x, y) for x in ODD for y in ODD], "float32")
    if name.startswith("nanarg"):  # NumPy takes a NaN for an infinity, and refuses two.
        pairs = pairs[np.isfinite(pairs).any(axis=1) | ~np.isnan(pairs).any(axis=1)]
    agree(name, pairs, axis=1)


@pytest.mark.broad
@pytest.mark.parametrize("name", ["max", "argmin", "nanmin", "nanargmax", "nansum", "nanstd"])
def test_complex_numbers_are_ordered_by_parts_and_are_nan_if_either_is(name):
    rows = [[1 + 2j, 1 + 3j, 1 - 1j], [1j, complex(5, np.nan), -2], [complex(-0.0, 2), 1j, 3j]]
    agree(name, np.array(rows, "complex64"), axis=1)


@pytest.mark.broad
def test_a_line_of_nans_has_no_greatest_element():
    a = cp.asarray([[np.nan, np.nan], [np.nan, -np.inf]], "float32")
    assert cp.nanargmax(a, axis=1).tolist() == [-1, 1]


@pytest.mark.broad
@pytest.mark.parametrize("name", ["sum", "prod", "all", "any", "mean", "var", "count_nonzero"])
def test_nothing_reduces_to_the_identity(name):
    for axis in (None, 0, 1):
        agree(name, sample((3, 0)), axis=axis)


@pytest.mark.broad
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sum", {"dtype": "int8"}),
        ("sum", {"dtype": "bool"}),
        ("sum", {"initial": 2.5, "where": sample(5, "bool")}),
        ("nanprod", {"initial": 2}),
        ("min", {"initial": -0.5, "where": sample((4, 5), "bool")}),
        ("all", {"where": False}),
        ("mean", {"dtype": "float64", "keepdims": True}),
        ("mean", {"dtype": "int32"}),
        ("mean", {"where": sample((4, 5), "bool")}),
        ("std", {"ddof": 1, "where": sample((4, 5), "bool")}),
        ("var", {"correction": 0.5}),
        ("var", {"ddof": 9}),
        ("var", {"mean": sample((4, 1))}),
        ("nanvar", {"ddof": 5}),
        ("count_nonzero", {"keepdims": True}),
    ],
)
def test_options_mean_what_they_do_in_numpy(name, options):
    agree(name, 3 * sample((4, 5)), axis=-1, **options)


@pytest.mark.broad
@pytest.mark.parametrize("name", ["sum", "max", "any", "mean", "std"])
def test_out_may_be_strided_and_part_of_the_input(name):
    def into_itself(xp, a):
        out = a[::-1, 2]
        assert getattr(xp, name)(a, axis=0, out=out) is out
        return a

    agree(into_itself, sample((6, 6)))


@pytest.mark.broad
def test_the_dtype_of_out_is_the_one_added_in():
    agree(lambda xp, a: xp.sum(a, out=xp.empty((), "float32")), np.full(9, 100, "int8"))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda a: a.sum(axis=2), np.exceptions.AxisError, "axis 2 is out of bounds"),
        (lambda a: a.mean(axis=(0, -2)), ValueError, "repeated axis"),
        (lambda a: a.sum(axis=1.0), TypeError, "integer"),
        (lambda a: a.argmax(axis=(0, 1)), TypeError, "integer"),
        (lambda a: a[:0].max(axis=0), ValueError, r"zero-size array .* shape is \(0, 3\)"),
        (lambda a: a[:0].argmin(), ValueError, "zero-size array .* argmin"),
        (lambda a: a.sum(0, out=a), ValueError, r"shape \(3,\), but its output has \(2, 3\)"),
        (lambda a: a.sum(out=np.zeros(())), TypeError, "array on the device"),
        (lambda a: a.argmax(0, out=a[0]), TypeError, "cannot write them as float32"),
        (lambda a: a.max(where=False), ValueError, "needs initial"),
        (lambda a: a.sum(where=a), TypeError, "booleans as where, not float32"),
        (lambda a: a.sum(initial=[1, 2]), TypeError, "not builtins.list"),
        (lambda a: a.sum(initial=a), ValueError, r"one number as initial, not the shape \(2, 3\)"),
        (lambda a: a.var(ddof=1, correction=1), ValueError, "not both"),
        (lambda a: cp.sum(a.get()), TypeError, "asarray"),
    ],
)
def test_a_bad_argument_is_refused(call, error, text):
    with pytest.raises(error, match=text):
        call(cp.asarray(sample((2, 3))))


@pytest.mark.broad
def test_an_initial_value_on_the_device_stays_there(monkeypatch):
    values, first = sample((3, 4)), np.array([0, 1], "int8")
    a, initial = cp.asarray(values), cp.asarray(first)[1]
    with monkeypatch.context() as patch:
        patch.setattr(cp, "asnumpy", None)
        found = [a.sum(0, initial=initial), a.max(1, initial=initial)]
        found.append(a.min(1, a[:, 0], initial=a[0, 0]))
    same(found, [values.sum(0) + 1, values.max(1, initial=1), values.min(1, initial=values[0, 0])])


@pytest.mark.broad
def test_ddof_may_be_an_array():
    agree("var", sample(5), ddof=np.array(1))


@pytest.mark.portable
@pytest.mark.parametrize("rows", [4, 300])
def test_a_sum_and_a_count_of_different_widths_are_folded_together(rows):
    a = sample((rows, 4))
    a[1, 2] = np.nan
    agree("nanmean", a, axis=0)
