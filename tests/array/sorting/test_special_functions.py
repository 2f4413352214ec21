import pickle

import numpy as np
import pytest
import scipy.special
from support.arrays import mirror, on_device, same, sample

import ringway.array as cp
from ringway.array.cupyx.scipy import special

broad = pytest.mark.broad
EDGES = [0, -0.0, 1, -1, -2, 0.5, 0.5001, 1e-20, 9, -9, 200, -200, np.inf, -np.inf, np.nan]


def agrees(name, *args, **kwargs):
    with np.errstate(all="ignore"):
        expected = getattr(scipy.special, name)(*args, **kwargs)
    ours = {key: mirror(value) for key, value in kwargs.items()}
    same(getattr(special, name)(*mirror(args), **ours), expected)


@broad
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["erf", "erfc", "ndtr", "gamma", "gammaln", "expit", "logit"])
def test_a_function_is_accurate_even_in_its_tails(name, dtype):
    x = np.concatenate([sample(30), EDGES]).astype(on_device(dtype))
    result, tolerance = getattr(special, name)(cp.asarray(x)), 200 * np.finfo(x.dtype).eps
    assert result.dtype == x.dtype
    np.testing.assert_allclose(result.get(), getattr(scipy.special, name)(x), tolerance, 1e-37)


def test_xlogy_is_zero_where_x_is():
    agrees("xlogy", np.array([[0], [2]], "f"), np.array(EDGES, "f"))


@broad
def test_narrow_dtypes_are_computed_in_float32():
    for dtype in ("int8", "float16"):
        a = sample(5, dtype)
        same(special.erf(cp.asarray(a)), scipy.special.erf(a.astype("f")))
    assert pickle.loads(pickle.dumps(special.erf)) is special.erf


@broad
@pytest.mark.parametrize("axis", [None, 1, (0, 2)])
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
def test_sums_of_exponentials_do_not_overflow(name, axis):
    agrees(name, sample((2, 3, 4)) + 1000, axis=axis)


@broad
def test_softmax_of_infinities_is_scipys():
    agrees("softmax", np.array([[np.inf, 0], [-np.inf, 0], [-np.inf, -np.inf]], "f"), 1)


@broad
def test_logsumexp_takes_weights_infinities_and_nothing():
    a = np.array([[1, 2], [-np.inf, -np.inf], [np.inf, 0], [1, 900]], "f")
    b = np.array([[1, -1], [1, 1], [1, 1], [2, 0]], "f")
    agrees("logsumexp", a, 1, keepdims=True)
    agrees("logsumexp", a, 1, b=b, return_sign=True)
    agrees("logsumexp", a, 1, b=2.0)
    agrees("logsumexp", a[:, :0], 1)


@pytest.mark.parametrize("name", ["erf", "softmax"])
def test_complex_numbers_are_refused(name):
    with pytest.raises(TypeError, match=f"{name} needs real numbers"):
        getattr(special, name)(cp.empty(2, "complex64"))
