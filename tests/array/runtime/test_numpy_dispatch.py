import numpy as np
import pytest
import scipy.special
from support.arrays import agree, same, sample

import ringway.array as cp
from ringway.array import cupyx

A, B = sample((3, 4)), sample((3, 4), seed=1)


@pytest.mark.parametrize(
    "call",
    [
        lambda a, b: np.add(a, b),
        lambda a, b: np.add(a, b, out=a),
        lambda a, b: np.float32(2) * a,
        lambda a, b: np.float32(0) < a,
        lambda a, b: np.transpose(a),
        lambda a, b: np.asarray([1, 2], like=a),
    ],
)
def test_numpys_functions_run_on_the_device(call):
    agree(lambda xp, a, b: call(a, b), A.copy(), B)


@pytest.mark.broad
@pytest.mark.parametrize(
    "call",
    [
        lambda a, b: np.divmod(a, b),
        lambda a, b: np.add.reduce(a, axis=1),
        lambda a, b: np.matmul(a, b.T),
        lambda a, b: np.mean(a, axis=0),
        lambda a, b: np.concatenate([a, b]),
        lambda a, b: np.linalg.norm(a),
        lambda a, b: np.fft.fft(a),
    ],
)
def test_so_do_methods_and_submodules(call):
    agree(lambda xp, a, b: call(a, b), A, B)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (np.asarray, r"call \.get\(\)"),
        (np.isnat, "numpy.isnat has no counterpart"),
        (np.datetime_as_string, "numpy.datetime_as_string has no counterpart"),
        (scipy.special.expit, "expit, which is not NumPy's own, has no counterpart"),
        (lambda a: A + a, "move it there with asarray"),
        (lambda a: np.add(a, a, out=A.copy()), "on the device"),
    ],
)
def test_nothing_goes_through_the_host(call, message):
    with pytest.raises(TypeError, match=message):
        call(cp.asarray(A))


def test_another_librarys_array_gets_its_turn():
    class Other:
        def __array_ufunc__(self, *args, **kwargs):
            return "theirs"

        __array_function__ = __array_ufunc__

    a = cp.asarray(A)
    assert np.add(a, Other()) == np.concatenate([a, Other()]) == "theirs"


def test_get_array_module():
    assert (cp.get_array_module(A, cp.asarray(A)), cp.get_array_module(A, 1)) == (cp, np)


def test_assertions_compare_across_host_and_device():
    a, testing = cp.asarray(A), cp.testing
    testing.assert_allclose(a, desired=cp.asarray(A + 1e-4), atol=1e-3)
    testing.assert_array_equal(a, A, strides_check=True, strict=True)
    testing.assert_array_list_equal([a, a], [A, A])
    for name in testing.__all__:
        with pytest.raises(AssertionError):
            getattr(testing, name)(*([a], [B]) if "list" in name else (a, B))
    with pytest.raises(AssertionError, match="strides"):
        testing.assert_array_equal(a, np.asfortranarray(A), strides_check=True)


def test_fuse_keeps_the_result():
    for decorate in (cp.fuse, cp.fuse(), cp.fuse(kernel_name="sum")):
        same(decorate(lambda a, b: a + b)(cp.asarray(A), cp.asarray(B)), A + B)


def test_memoize_remembers_until_cleared():
    fresh = cp.memoize(for_each_device=True)(lambda device: object())
    first = fresh(device=1)
    assert first is fresh(device=1) is not fresh(device=2)
    cp.clear_memo()
    assert fresh(device=1) is not first


@pytest.mark.broad
def test_cupyxs_routines():
    same(cupyx.rsqrt(cp.asarray(abs(A))), 1 / np.sqrt(abs(A)))
    for name, ufunc in {"add": np.add, "max": np.maximum, "min": np.minimum}.items():
        ours, theirs, indices = cp.asarray(A[0]), A[0].copy(), [1, 1, 3, 1]
        getattr(cupyx, f"scatter_{name}")(ours, cp.asarray(indices), cp.asarray(B[0]))
        ufunc.at(theirs, indices, B[0])
        same(ours, theirs)


@pytest.mark.broad
def test_errstate_lets_a_singular_matrix_pass():
    singular = cp.zeros((2, 2), "float32")
    with cupyx.errstate(linalg="ignore"):
        assert not np.isfinite(cp.linalg.inv(singular).get()).all()
    with pytest.raises(np.linalg.LinAlgError):
        cp.linalg.inv(singular)
    with pytest.raises(NotImplementedError, match="divide must be None"):
        cupyx.seterr(divide="raise")
    with pytest.raises(ValueError, match="not 'warn'"):
        cupyx.seterr(linalg="warn")
