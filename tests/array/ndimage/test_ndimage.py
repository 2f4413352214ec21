import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import mirror, on_device, same, sample, shapes, views

import ringway.array as cp
from ringway.array.cupyx.scipy import ndimage

MODES = ["reflect", "constant", "nearest", "mirror", "wrap"]
FEW = settings(max_examples=8)
CROSS = np.array([[0, 1, 0, 0], [1, 1, 0, 1], [0, 1, 1, 0]], bool)


def check(name, *args, tolerance=None, **kwargs):
    expected = getattr(scipy.ndimage, name)(*args, **kwargs)
    actual = getattr(ndimage, name)(*mirror(args), **{k: mirror(v) for k, v in kwargs.items()})
    same(actual, expected, tolerance)


@st.composite
def windows(draw):
    """An image, the shape of a window that may be larger, and where and how that applies."""
    a = draw(views(shapes(1, 3, 1, 4))).copy()
    axes = draw(st.permutations(range(a.ndim)))[: draw(st.integers(1, a.ndim))]
    sizes = [draw(st.integers(1, 5 if len(axes) < 3 else 2)) for _ in axes]
    origin = [draw(st.integers(-(n // 2), (n - 1) // 2)) for n in sizes]
    mode = draw(st.sampled_from(MODES))
    return a, sizes, {"axes": sorted(axes), "origin": origin, "mode": mode, "cval": 0.5}


@pytest.mark.portable
@pytest.mark.parametrize("mode", [*MODES, "grid-mirror", "grid-wrap", "grid-constant"])
def test_a_border_many_times_as_wide_as_the_image(mode):
    for shape in ((3, 2), (1, 2)):
        check("correlate1d", sample(shape), sample(16), 0, mode=mode, cval=2, origin=3)


@pytest.mark.parametrize("name", ["correlate", "convolve"])
@FEW
@given(windows())
def test_weighted_sums(name, window):
    a, sizes, where = window
    check(name, a, sample(sizes, seed=1), **where)
    axis, origin = where["axes"][0], where["origin"][0]
    check(f"{name}1d", a, sample(sizes[0]).tolist(), axis, mode=where["mode"], origin=origin)


@pytest.mark.parametrize("name", ["uniform", "minimum", "maximum", "median"])
@FEW
@given(windows())
def test_boxes(name, window):
    a, sizes, where = window
    check(f"{name}_filter", a, sizes, **where)
    if name != "median":
        check(f"{name}_filter1d", a, sizes[0], 0, mode=where["mode"], origin=where["origin"][0])


@pytest.mark.portable
@pytest.mark.parametrize("shape", [(4200,), (70, 3), (2, 35, 2), (0, 3)])
def test_long_rows_and_short_ones(shape):
    check("correlate", sample(shape), sample([2] * len(shape)), mode="constant", cval=1)
    check("maximum_filter1d", sample(shape), 2, 0)


@pytest.mark.portable
def test_ranks_within_a_footprint():
    a = sample((5, 18))
    a[0, :4] = [np.inf, -np.inf, 0, 1e-30]
    for rank in (0, 2, -1):
        check("rank_filter", a, rank, footprint=CROSS, origin=(0, -1), tolerance=0)
    check("minimum_filter", a, footprint=CROSS, mode="wrap", tolerance=0)
    for percentile in (30, -30, 100):
        check("percentile_filter", a[:2].copy(), percentile, (2, 3), tolerance=0)


def test_nan_spreads_through_extremes_sorts_last_and_hides_behind_a_weight_of_zero():
    a = np.array([1, -np.nan, 3, 2, 5], "float32")
    x, nan = cp.asarray(a), np.nan
    same(ndimage.minimum_filter(x, 3), np.array([nan, nan, nan, 2, 2], "float32"))
    same(ndimage.rank_filter(x, 1, 3), np.array([1, 3, 3, 3, 5], "float32"))
    same(ndimage.rank_filter(x, 2, 3), np.array([nan, nan, nan, 5, 5], "float32"))
    check("correlate", a, [1, 0, 1])


def test_tiny_weights_count():
    a, weights = sample((3, 4)), sample((2, 2), seed=1)
    tiny = ndimage.convolve(cp.asarray(a), weights * 2.0**-60).get()
    np.testing.assert_allclose(tiny * 2.0**60, scipy.ndimage.convolve(a, weights), atol=1e-5)


@pytest.mark.parametrize("order", [0, 1, (2, 3)])
def test_gaussians(order):
    a = sample((6, 7))
    check("gaussian_filter", a, (0.8, 1.5), order, mode=("wrap", "mirror"), truncate=2)
    check("gaussian_filter", a, (1, 0), order, radius=2, axes=(1, 0))


@pytest.mark.broad
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_derivatives(dtype):
    a = sample((3, 4, 2), dtype)
    for name in ("sobel", "prewitt"):
        check(name, a, 1, mode=["wrap", "constant", "nearest"], cval=3)
    check("laplace", a)
    check("laplace", a, mode=["wrap", "mirror"], axes=(2, 0))
    for name in ("gaussian_laplace", "gaussian_gradient_magnitude"):
        check(name, a, 0.7, "float32", truncate=2, tolerance=1e-4)
        check(name, a, 0.7, "float32", axes=(0, 1), radius=1, tolerance=1e-4)


@pytest.mark.broad
@pytest.mark.parametrize("dtype", ["uint8", "int64", "float64"])
def test_other_dtypes_match_to_the_last_digit(dtype):
    a = sample((4, 17), dtype)
    a[:, :9] = 77  # Here the last bit of a sum decides between 76 and 77.
    check("uniform_filter", a, 3)
    check("sobel", a)
    check("median_filter", a, 2, mode="constant", cval=3)
    check("maximum_filter", a, 2, output="float32", mode="constant", cval=60.5)
    if on_device("float64") == "float64":
        for sigma in (0.6, 1, 1.3):
            check("gaussian_filter", a, sigma, tolerance=0)


@pytest.mark.broad
def test_large_integers_halves_complex_numbers_and_scalars():
    a = 2**62 + np.array([3, 1, 2, 7])
    same(ndimage.median_filter(cp.asarray(a), 3), 2**62 + np.array([3, 2, 2, 7]))
    for cval, ends in [(np.inf, (2**62 + 3, 2**62 + 7)), (-0.5, (2**62 + 1, 2**62 + 2))]:
        expected = np.array([ends[0], 2**62 + 2, 2**62 + 2, ends[1]])
        same(ndimage.median_filter(cp.asarray(a), 3, mode="constant", cval=cval), expected)
    a = sample((3, 4), "float16")
    expected = scipy.ndimage.uniform_filter(a.astype("float32")).astype("float16")
    same(ndimage.uniform_filter(cp.asarray(a)), expected)
    a, weights = sample((3, 4), "complex64"), sample((2, 3), "complex64", 1)
    for name in ("correlate", "convolve"):
        check(name, a, weights, mode="constant", cval=1 + 2j)
        check(f"{name}1d", a.real, weights[0])
    check("gaussian_filter", a, 0.5)
    check("correlate", sample(()), sample((), seed=1))


@pytest.mark.broad
@pytest.mark.parametrize(
    ("name", "args"), [("laplace", ()), ("median_filter", (2,)), ("white_tophat", (2,))]
)
def test_an_output_that_overlaps_the_input(name, args):
    a = sample((4, 4))
    x = cp.asarray(a)
    output = x.T[::-1]
    assert getattr(ndimage, name)(x, *args, output=output) is output
    same(output, getattr(scipy.ndimage, name)(a, *args))
    assert ndimage.gaussian_filter(x, 0)._memory is not x._memory


@pytest.mark.broad
@pytest.mark.parametrize(
    "name",
    [
        *(f"grey_{kind}" for kind in ("erosion", "dilation", "opening", "closing")),
        *("morphological_gradient", "morphological_laplace", "white_tophat", "black_tophat"),
    ],
)
def test_grey_morphology(name):
    check(name, sample((4, 5), "uint8"), (2, 3), origin=(-1, 1))
    check(name, sample((4, 5)), footprint=CROSS, structure=sample((3, 4)), origin=(1, 0))


@pytest.mark.broad
@pytest.mark.parametrize("kind", ["erosion", "dilation", "opening", "closing"])
def test_binary_morphology(kind):
    a, mask = (
        sample((6, 7)) > (0.7 if kind in ("dilation", "closing") else -1),
        sample((6, 7), seed=1) > -1,
    )
    check(f"binary_{kind}", a * 2)
    check(f"binary_{kind}", a, CROSS, 2, mask=mask, border_value=1, origin=(0, -1))
    check(f"binary_{kind}", a, np.ones(2), axes=1)
    check(f"binary_{kind}", a, np.zeros((1, 1)))
    check(f"binary_{kind}", a, np.ones((2, 3)), origin=(0, 1), axes=(1, 0))
    ours, theirs = (getattr(module, f"binary_{kind}") for module in (ndimage, scipy.ndimage))
    for size, shape in [(2, (2, 2)), ((1, 3), (1, 3))]:
        same(ours(cp.asarray(a), size), theirs(a, np.ones(shape)))


@pytest.mark.broad
def test_hits_and_misses_and_iterated_structures():
    a = sample((6, 7)) > 0
    a[:3, :3] = scipy.ndimage.generate_binary_structure(2, 1)
    check("binary_hit_or_miss", a)
    check("binary_hit_or_miss", a, np.array([1, 0]), origin1=-1, axes=(0,))
    check("binary_hit_or_miss", a, np.eye(2), np.ones((1, 1)), origin2=0, origin1=(0, -1))
    check("iterate_structure", CROSS, 1)
    structure, origin = ndimage.iterate_structure(cp.asarray(CROSS), 3, (1, -1))
    same(structure, scipy.ndimage.iterate_structure(CROSS, 3))
    assert origin == [3, -3]


@pytest.mark.broad
def test_holes_are_filled():
    a = np.zeros((6, 7), bool)
    a[1:5, 1:6] = True
    a[2, 2] = a[3, 4] = a[4, 4] = False
    check("binary_fill_holes", a)
    for arguments in [(0, 1), (2, 0), (3, 2)]:
        check("generate_binary_structure", *arguments)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda a: ndimage.sobel(a.get()), TypeError, "input must be an array on the device"),
        (lambda a: ndimage.sobel(a, mode="edge"), RuntimeError, "mode must be one of"),
        (lambda a: ndimage.sobel(a, output=a[0]), RuntimeError, r"shape \(2, 3\), not \(3,\)"),
        (lambda a: ndimage.sobel(a, 2), np.exceptions.AxisError, "axis 2"),
        (lambda a: ndimage.correlate(a, [1, 2]), RuntimeError, "each of 2 axes"),
        (lambda a: ndimage.correlate1d(a, []), RuntimeError, "size of at least 1"),
        (lambda a: ndimage.convolve1d(a, [1, 2], origin=1), ValueError, "from -1 to 0"),
        (lambda a: ndimage.convolve1d(a, [1j], output=a), RuntimeError, "must be complex"),
        (lambda a: ndimage.gaussian_filter(a, (1, 1, 1)), RuntimeError, "sigma must have"),
        (lambda a: ndimage.gaussian_filter(a, 1, -1), ValueError, "order must be"),
        (lambda a: ndimage.median_filter(a), RuntimeError, "a size or a footprint"),
        (lambda a: ndimage.median_filter(a, 2, mode="constant", cval=1j), ValueError, "be real"),
        (lambda a: ndimage.rank_filter(a, 4, 2), RuntimeError, "from -4 to 3, not 4"),
        (lambda a: ndimage.maximum_filter(a, footprint=[[0]]), ValueError, "true somewhere"),
        (lambda a: ndimage.maximum_filter(a, 2, output="complex64"), TypeError, "real numbers"),
    ],
)
def test_bad_arguments_are_named(call, error, text):
    with pytest.raises(error, match=text):
        call(cp.asarray(sample((2, 3))))
