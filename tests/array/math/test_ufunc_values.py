"""Every ufunc against NumPy's, on ordinary values and on those at the edges."""

import numpy as np
import pytest
from support.arrays import agree, mirror, on_device, same, sample

import ringway.array as cp
from ringway.array._base import context

EVERY = {name for name, value in vars(np).items() if isinstance(value, np.ufunc)}
ELEMENTWISE = {name for name in EVERY if not getattr(np, name).signature} - {"isnat"}
NAMES = sorted({getattr(np, name).__name__ for name in ELEMENTWISE})
# C99 and the Array API say what these give at infinities, NaNs and either zero.
ANNEX_G = ["exp", "log", "sqrt", "absolute"] + [
    f"{arc}{name}{h}" for name in ("sin", "cos", "tan") for arc in ("", "arc") for h in ("", "h")
]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def edges(dtype):
    dtype = context.current().explicit(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        values = [0, 1, 2, 7, -1, -2, -7, info.bits - 1, info.bits, info.min, info.max]
        return np.array([v for v in values if v >= info.min], dtype)
    info = np.finfo(dtype)
    sizes = [0, 2e-4, 0.3, 1, 2.5, 3, np.log(info.max) + 0.3, info.max, np.inf]
    parts = np.array([*sizes, *np.negative(sizes), np.nan], info.dtype)
    return (
        parts if dtype.kind == "f" else np.stack(np.meshgrid(parts, parts), -1).view(dtype).ravel()
    )


def assert_alike(actual, expected, ulps=8):
    """Each part is close, and zeros have one sign. A device may flush what is below normal."""
    actual, info = actual.get(), np.finfo(expected.dtype)
    assert actual.dtype == expected.dtype
    ours, theirs = (a.reshape(-1, 1).view(info.dtype).copy() for a in (actual, expected))
    beside_nan = np.isnan(theirs).any(axis=1)  # There, a sign is not specified.
    ours[beside_nan], theirs[beside_nan] = abs(ours[beside_nan]), abs(theirs[beside_nan])
    np.testing.assert_allclose(ours, theirs, rtol=ulps * info.eps, atol=info.tiny)
    zeros = (ours == 0) & (theirs == 0)
    np.testing.assert_array_equal(np.signbit(ours[zeros]), np.signbit(theirs[zeros]))


def check(name, x):
    theirs = getattr(np, name)
    y = edges("int64") if name == "ldexp" else x
    if x.dtype.kind == "i" and name == "power":
        y = y[y >= 0]
    if x.dtype.kind != "f" and name == "reciprocal":  # NumPy's integer 1 / 0 depends on the CPU.
        x = x[x != 0]
    operands = [x] if theirs.nin == 1 else [x[:, None], y]
    results = [getattr(cp, name)(*mirror(operands)), theirs(*operands)]
    for actual, expected in zip(*(r if theirs.nout > 1 else [r] for r in results), strict=True):
        if expected.dtype.kind != "f" or name in ("maximum", "minimum", "fmax", "fmin"):
            same(actual, expected, 0)
        elif on_device(expected.dtype) != expected.dtype:
            assert actual.dtype == np.float32
        elif name in ("nextafter", "spacing"):  # Exactly, or else x itself would pass.
            normal = ~(abs(expected) < np.finfo(expected.dtype).tiny) | (x.itemsize == 2)
            zero = np.broadcast_to(operands[0] == 0, normal.shape)
            np.testing.assert_array_equal(actual.get()[normal & ~zero], expected[normal & ~zero])
        else:
            assert_alike(actual, expected)


def computes_in(name, dtype):
    """The loops for other dtypes differ only by a conversion."""
    loops = getattr(np, name).types
    return any(np.dtype(loop[0]) == dtype for loop in loops)


def test_each_of_numpys_ufuncs_is_here_under_each_of_its_names():
    for name in ELEMENTWISE:
        ours, theirs = getattr(cp, name), getattr(np, name)
        assert ours is getattr(cp, theirs.__name__)
        assert (ours.nin, ours.nout, ours.identity) == (theirs.nin, theirs.nout, theirs.identity)


@pytest.mark.portable
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *[("divmod", "int32"), ("divmod", "int64"), ("divmod", "float32"), ("absolute", "int32")],
        *[("lcm", "int64"), ("left_shift", "int32"), ("power", "float32"), ("tanh", "float32")],
        *[("nextafter", "float16"), ("logaddexp", "float32")],
    ],
)
def test_edges_at_which_a_cpu_traps_or_a_compiler_may_assume(name, dtype):
    check(name, edges(dtype))


@pytest.mark.broad
@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "int64", "uint32", "float16", "float32", "float64"]
)
def test_real_values(dtype, subtests):
    x = edges(dtype)
    for name in NAMES:
        if computes_in(name, dtype):
            with subtests.test(name):
                check(name, x)


@pytest.mark.broad
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_values(dtype, subtests):
    z, (a, b) = edges(dtype), sample((2, 40), dtype) * 2
    for name in NAMES:
        if not computes_in(name, dtype):
            continue
        with subtests.test(name):
            function = getattr(np, name)
            agree(name, *[a, b][: function.nin], tolerance=100 * np.finfo(dtype).eps)
            if name in ANNEX_G:
                assert_alike(getattr(cp, name)(mirror(z)), function(z), ulps=16)
            elif function(*[a] * function.nin).dtype == bool or "max" in name or "min" in name:
                agree(name, *[z[::11, None], z[::7]][: function.nin], tolerance=0)


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_an_angles_result_does_not_depend_on_its_neighbours(name):
    sizes = 2.0 ** np.random.default_rng(0).uniform(-30, 30, 300)
    x = np.append(sample(300) * sizes, np.arange(-40, 40) * np.pi / 2).astype("float32")
    x = np.append(x, edges("float32"))
    assert_alike(getattr(cp, name)(mirror(x)), getattr(np, name)(x.astype(float)).astype(x.dtype))


@pytest.mark.portable
def test_a_zeros_sign_chooses_the_side_of_a_branch_cut():
    z = edges("complex64")
    assert_alike(cp.arccosh(mirror(z)), np.arccosh(z), ulps=16)


@pytest.mark.broad
def test_complex_functions_keep_small_parts_and_large_ones():
    small = np.array([1e-12 + 3e-12j, -1e-20j], "complex64")
    for function in (cp.expm1, cp.log1p):
        np.testing.assert_allclose(function(mirror(small)).get(), small, rtol=1e-6)
    large = np.array([1e30 + 2e30j, 3e-30 - 1e-30j], "complex64")
    agree("divide", large, large * 1j)
    agree("sign", np.append(large, np.array([0, complex(-np.inf, 2)], "complex64")))
    agree("divide", large, np.zeros(2, "complex64"))


@pytest.mark.broad
def test_whole_powers_of_complex_numbers_are_exact():
    bases = np.array([0, 1j, 1 + 1j, -2], "complex64")
    agree("power", bases[:, None], np.arange(-3, 12, dtype="int8"), tolerance=0)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("complex64", marks=pytest.mark.broad)])
def test_squares_and_roots_are_those_of_multiply_and_sqrt(dtype):
    x = mirror(sample(99, dtype))
    same(x**2, (x * x).get(), 0)
    same(x**0.5, cp.sqrt(x).get(), 0)


@pytest.mark.broad
def test_each_exponent_of_one_array_gets_its_own_result():
    x = abs(sample(20))
    for exponent in (2, 3, 0.5, 1, -1, 0, 2.0, 1.5, np.float32(2)):
        agree(lambda xp, x, y: x**y, x, exponent)
    agree(lambda xp, x: 2**x, x)


@pytest.mark.broad
def test_integers_and_negative_powers():
    x = cp.asarray([-2, -1, 1, 2])
    with pytest.raises(ValueError, match="negative power such as -1"):
        x**-1
    same(x ** cp.asarray([[-1], [-2]]), np.array([[0, -1, 1, 0], [0, 1, 1, 0]]))


@pytest.mark.broad
@pytest.mark.parametrize("name", ["equal", "not_equal", "less", "less_equal", "greater"])
def test_integers_compare_exactly_whatever_their_range(name):
    signed, unsigned = edges("int64"), np.append(edges("uint64"), np.uint64(2**63))
    agree(name, signed[:, None], unsigned)
    agree(name, unsigned[:, None], signed)
    for number in (7, -1, 2**64 - 1, 2**64, -(10**400)):
        agree(name, unsigned, number)
        agree(name, number, unsigned)


def test_float64_is_rounded_to_float16_only_once():
    above_a_tie = np.array([1 + 2.0**-11 + 2.0**-40, 65519.999])
    same(cp.asarray(above_a_tie, "float64").astype("float16"), above_a_tie.astype("float16"), 0)
