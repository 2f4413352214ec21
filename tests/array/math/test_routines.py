"""The routines that are built on ufuncs."""

import numpy as np
import pytest
from support.arrays import agree, mirror, same, sample

import ringway.array as cp

pytestmark = pytest.mark.broad
ODD = np.array([0, -0.0, 1, -2.5, np.inf, -np.inf, np.nan], "float32")
ODD_COMPLEX = np.stack(np.meshgrid(ODD, ODD), -1).view("complex64").ravel()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "complex64"])
def test_where_broadcasts_and_promotes(dtype):
    a, condition = sample((3, 1), dtype), sample((3, 4), "float32").round()
    agree("where", condition, a, sample(4, "int8"))
    agree("where", condition > 0, a, 2)
    agree("where", condition)
    with pytest.raises(ValueError, match="both x and y"):
        cp.where(mirror(condition), 1)


def test_clip_takes_any_bounds():
    a = sample((4, 7), "uint8")
    for bounds in [(20, 70), (None, 30), (30, None), (None, None), (-5, 300), (9, 3), (a[0], 60)]:
        agree("clip", a, *bounds)
    agree("clip", a, min=20, max=np.float32(50.5))
    agree("clip", ODD, ODD[:, None], ODD[:, None, None])
    agree("clip", a, 10, 20, np.zeros(a.shape, "float32"))
    with pytest.raises(TypeError, match="float32, which cannot be cast to out's uint8"):
        cp.clip(mirror(a), np.float32(1), 2, mirror(a))
    with pytest.raises(ValueError, match="each bound once"):
        cp.clip(mirror(a), 1, min=1)


@pytest.mark.parametrize("dtype", ["int16", "uint64", "float32", "float64", "complex64"])
@pytest.mark.parametrize("decimals", [-25, -2, -1, 0, 2])
def test_round_sends_ties_to_the_even_neighbour(dtype, decimals):
    agree("round", np.append(sample(30, dtype) * 25, sample(9, dtype)), decimals)


def test_round_neither_overflows_nor_loses_an_integers_digits():
    large = np.array([3e38, -np.inf, np.nan, 0.25], "float32")
    same(cp.round(mirror(large), 3), large, 0)
    same(cp.round(mirror(large), 400), large, 0)
    same(cp.round(mirror(large), -400), np.array([0, -np.inf, np.nan, 0], "float32"), 0)
    same(cp.round(cp.asarray([2**62 + 1]), -1), np.array([round(2**62 + 1, -1)]))


@pytest.mark.parametrize("a", [ODD, ODD.astype("float16"), ODD_COMPLEX, sample(5, "int8")])
def test_questions_about_each_element(a):
    for name in ["real", "imag", "angle", "nan_to_num", "isreal", "iscomplex", "real_if_close"]:
        agree(name, a)
    agree("angle", a, deg=True)
    agree("nan_to_num", a, nan=1, posinf=2, neginf=3)
    agree(lambda xp, a: (xp.nan_to_num(a, copy=False), a), a.copy())
    assert (cp.iscomplexobj(mirror(a)), cp.isrealobj(a)) == (np.iscomplexobj(a), np.isrealobj(a))
    if a.dtype.kind != "c":
        for name in ["isposinf", "isneginf", "fix"]:
            agree(name, a)


def test_nearly_real_numbers_become_real():
    agree("real_if_close", np.array([1 + 1e-9j], "complex64"))
    agree("real_if_close", np.array([1 + 0.1j], "complex64"), 0.5)


@pytest.mark.parametrize("a", [ODD, ODD_COMPLEX[::3], sample(5, "uint8")])
@pytest.mark.parametrize("equal_nan", [False, True])
def test_closeness_and_equality(a, equal_nan):
    agree("isclose", a, a[:, None], equal_nan=equal_nan)
    agree("isclose", a, a[:, None], 0.7, 0.4, equal_nan)
    for other in [a, a + 1, a[None]]:
        agree("allclose", a, other, equal_nan=equal_nan)
        agree("array_equal", a, other, equal_nan)
        agree("array_equiv", a, other)
    agree("array_equiv", a, a[1:])


@pytest.mark.parametrize("dtype", ["int8", "float32", "float64"])
def test_special_functions(dtype):
    x = (np.linspace(-80, 80, 109) * np.linspace(0, 1, 109)).astype(dtype)
    agree("i0", x)
    same(cp.sinc(mirror(x)), np.sinc(x * 1.0))
    agree("sinc", np.append(sample(9, "complex64"), np.complex64(0)))


@pytest.mark.parametrize("points", [-1, 0, 1, 2, 7, 12])
def test_windows(points):
    for name in ["bartlett", "blackman", "hamming", "hanning"]:
        agree(name, points)
    agree("kaiser", points, 8.6)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float32"])
def test_differences(dtype):
    a = sample((4, 5), dtype)
    for n in (0, 1, 2, 7):
        agree("diff", a, n, 0)
    agree("diff", a, prepend=a.dtype.type(1), append=a[:, :2])
    if dtype != "bool":
        agree("ediff1d", a.T)
        agree("ediff1d", a, a[0], a[1, 1])


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex64"])
@pytest.mark.parametrize("edge_order", [1, 2])
def test_gradient(dtype, edge_order):
    f, positions = sample((3, 6), dtype), np.array([0, 1, 3, 4, 8, 9], "uint8")
    for spacings in [(), (0.5,), (2, positions)]:
        agree("gradient", f, *spacings, edge_order=edge_order, tolerance=1e-5)
    agree("gradient", f, positions, axis=-1, edge_order=edge_order, tolerance=1e-5)
    agree("gradient", f[:2, 0], positions[:2])


def test_trapezoid():
    y = sample((3, 6))
    agree("trapezoid", y)
    agree("trapezoid", y, dx=0.25, axis=0)
    agree("trapezoid", y, sample(3, seed=1), axis=0)
    agree("trapezoid", y, sample((3, 6), seed=1))


def test_unwrap():
    agree("unwrap", sample((3, 9)) * 9, tolerance=1e-4)
    agree("unwrap", sample((5, 2)) * 9, 7, 0, tolerance=1e-4)
    for period in (4, 5):
        agree("unwrap", sample(40, "int32"), period=period)


@pytest.mark.parametrize("dtype", ["int8", "complex64"])
def test_interp(dtype):
    xp, fp = np.array([-2, -1, 0, 0.5, 3], "float32"), sample(5, dtype)
    x = np.concatenate([sample(20) * 2, xp, ODD])
    agree("interp", x, xp, fp)
    agree("interp", x, xp[::2], fp[::2], 7, 8)
    agree("interp", x, xp[:1], fp[:1])
    agree("interp", x[:20], xp, fp, period=3.25, tolerance=1e-4)
    agree("interp", x, xp, np.array([1, np.inf, np.inf, 2, -np.inf]))


@pytest.mark.parametrize("dtype", ["int8", "float16", "complex64"])
def test_polyval(dtype):
    agree("polyval", sample(8, dtype)[::2], sample((2, 3), dtype), tolerance=5e-3)
    agree("polyval", sample(0, dtype), sample(3, dtype))


@pytest.mark.parametrize("name", ["polyadd", "polysub", "polymul"])
def test_the_arithmetic_of_polynomials(name):
    a = np.array([0, 2, -1, 5], "float32")
    for b in (a[:1], a[2:], sample(6, "int8")):
        agree(name, a, b)


@pytest.mark.parametrize("shape", [(9,), (9, 2)])
def test_polyfit(shape):
    x, y, weights = sample(9, "float64"), sample(shape, "float64", 1), np.arange(1, 10)
    for options in [{}, {"w": weights, "cov": True}, {"cov": "unscaled"}]:
        agree("polyfit", x, y, 2, tolerance=1e-4, **options)
    agree(lambda xp, x, y: xp.polyfit(x, y, 1, full=True)[:4], x, y, tolerance=1e-4)
    with pytest.warns(np.exceptions.RankWarning):
        cp.polyfit(mirror(np.ones_like(x)), mirror(y), 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: cp.diff(a, -1), ValueError, "non-negative"),
        (lambda a: cp.diff(a[0]), ValueError, "one dimensional"),
        (lambda a: cp.gradient(a, 1, 2), TypeError, "one for each of 1 axes, not 2"),
        (lambda a: cp.gradient(a, a[1:]), ValueError, r"shape \(3,\), not \(2,\)"),
        (lambda a: cp.gradient(a[:2], edge_order=2), ValueError, "at least 3 elements"),
        (lambda a: cp.gradient(a, edge_order=3), ValueError, "1 or 2, not 3"),
        (lambda a: cp.interp(a, a, a[1:]), ValueError, r"shapes \(3,\) and \(2,\)"),
        (lambda a: cp.interp(a, a, a, period=0), ValueError, "non-zero"),
        (lambda a: cp.polyval(a[None], a), ValueError, "one dimension"),
        (lambda a: cp.polyfit(a, a[1:], 1), TypeError, r"shapes \(3,\) and \(2,\)"),
        (lambda a: cp.polyfit(a, a, -1), ValueError, "at least 0, not -1"),
        (lambda a: cp.i0(a.astype("complex64")), TypeError, "real numbers"),
        (lambda a: cp.isposinf(a.astype("complex64")), TypeError, "has no sign"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(mirror(sample(3)))
