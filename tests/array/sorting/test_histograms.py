import numpy as np
import pytest
from support.arrays import agree, same, sample
from support.awkward_numbers import awkward

import ringway.array as cp
from ringway.array._sorting import tally

broad = pytest.mark.broad


@pytest.mark.portable
@pytest.mark.parametrize("bins", [1, 7, 300])
@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=broad)])
def test_values_on_and_beside_the_edges_fall_in_numpys_bins(bins, dtype):
    edges = np.histogram_bin_edges(sample(0, dtype), bins, (-0.3, 1.1))
    x = np.concatenate([edges, np.nextafter(edges, 9), np.nextafter(edges, -9), awkward(20)])
    agree("histogram", x, bins, (-0.3, 1.1), tolerance=0)


@broad
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_the_range_comes_from_the_data(dtype):
    for x in (sample((5, 9), dtype).T, sample(1, dtype), sample(0, dtype)):
        agree("histogram", x, 7, tolerance=0)


@broad
def test_edges_may_be_uneven_repeated_or_infinite():
    edges = np.array([-np.inf, -1, 0, 0, 0.1, 1, 1], "f")
    agree("histogram", awkward(60), edges)
    agree("histogram", sample(60, "int32"), [-20, 0, 1, 49])


@broad
@pytest.mark.parametrize(
    ("dtype", "summed"),
    [("f", "float64"), ("F", "complex128"), ("bool", "int64"), ("uint8", "int64")],
)
def test_weights_are_summed_in_the_widest_dtype_of_their_kind(dtype, summed):
    x, weights = sample((6, 7)), sample((6, 7), dtype, 1)
    ours = cp.histogram(cp.asarray(x), 3, weights=cp.asarray(weights))
    same(ours, np.histogram(x, 3, weights=weights.astype(summed)))


@broad
def test_integer_weights_are_summed_exactly():
    agree("histogram", sample(7), np.float32([-9, 0, 9]), weights=np.full(7, 2**55 + 1))


@broad
def test_a_density_integrates_to_one():
    agree("histogram", sample(50), np.array([-1, 0, 0.5, 2], "f"), density=True, tolerance=1e-5)


@broad
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bins": (2, 3), "density": True},
        {"bins": [-1, 0, 2]},
        {"bins": [3, [-1, 0, 2]], "range": [(-1, 1), None], "weights": sample(40, seed=2)},
    ],
)
def test_histogram2d_agrees(options):
    agree("histogram2d", sample(40), sample(40, seed=1), tolerance=1e-5, **options)


@broad
def test_histogramdd_takes_points_or_coordinates():
    points = sample((30, 3))
    for given in (points, list(points.T), points[:, 0]):
        agree("histogramdd", given, 3)


@broad
@pytest.mark.parametrize("most_local", [4096, 8])
def test_bincount_adds_the_tables_of_several_groups(monkeypatch, most_local):
    monkeypatch.setattr(tally, "LEAST_SHARE", 16)
    monkeypatch.setattr(tally, "MOST_LOCAL_BINS", most_local)
    x = sample(1001, "uint8")
    agree("bincount", x)
    agree("bincount", x[::-1], sample(1001), 120, tolerance=1e-5)
    agree("bincount", x[:0], minlength=2)
    agree("bincount", x[:0])
    agree("bincount", x[:0], sample(0))
    agree("bincount", x > 9)


@pytest.mark.big
def test_a_large_histogram_counts_every_value():
    x = sample(100_003)
    same(cp.histogram(cp.asarray(x), 50, (-2, 2))[0], np.histogram(x, 50, (-2, 2))[0])


@broad
@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda a: cp.bincount(a), ValueError, "was given -1"),
        (lambda a: cp.bincount(a[None]), ValueError, "one dimension"),
        (lambda a: cp.bincount(a.view("f")), TypeError, "integers, not float32"),
        (lambda a: cp.bincount(a, a[1:]), ValueError, r"shape \(3,\), not \(2,\)"),
        (lambda a: cp.bincount(a, minlength=-2), ValueError, "is -2"),
        (lambda a: cp.histogram(a, a), ValueError, "monotonically"),
        (lambda a: cp.histogram(a, 0), ValueError, "positive"),
        (lambda a: cp.histogram(a, range=(1, 0)), ValueError, "larger than min"),
        (lambda a: cp.histogram(a.view("f")), ValueError, "not finite"),
        (lambda a: cp.histogram(a, "auto"), NotImplementedError, "not 'auto'"),
        (lambda a: cp.histogramdd([a, a], [2]), ValueError, "each of 2 axes, not 1"),
    ],
)
def test_a_bad_count_is_refused(call, error, text):
    with pytest.raises(error, match=text):
        call(cp.asarray([1, -1, 2], "int32"))
