"""Averages, covariances and correlations against NumPy."""

import numpy as np
import pytest
from support.arrays import agree, sample

import ringway.array as cp

pytestmark = pytest.mark.broad


COUNTS, TRUST = sample(9, "uint8") % 4, abs(sample(9))


@pytest.mark.parametrize("dtype", ["int16", "float16", "float32", "complex64"])
@pytest.mark.parametrize(
    ("axis", "shape"), [(None, None), (None, (2, 3, 4)), (1, (3,)), ((2, 0), (4, 2))]
)
def test_an_average_and_its_weight_are_numpys(dtype, axis, shape):
    weights = shape and (1 + sample(shape, "uint8"))
    agree("average", sample((2, 3, 4), dtype), axis, weights, True, keepdims=axis == 1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bias": True, "y": sample(9, "int32")},
        {"rowvar": False, "ddof": 2, "y": sample((3, 2))},
        {"fweights": COUNTS},
        {"aweights": TRUST},
        {"fweights": COUNTS, "aweights": TRUST, "ddof": 2},
    ],
    ids=",".join,
)
def test_covariances_are_numpys(options):
    agree("cov", sample((3, 9)), **options)


@pytest.mark.parametrize("name", ["cov", "corrcoef"])
@pytest.mark.parametrize(("shape", "dtype"), [(9, "float32"), ((3, 9), "complex64")])
def test_one_variable_and_complex_ones(name, shape, dtype):
    agree(name, sample(shape, dtype), dtype=dtype)


def test_a_correlation_is_at_most_one_and_is_nan_for_a_constant():
    a = sample(9) * np.arange(12, dtype="float32")[:, None]
    assert np.nanmax(agree("corrcoef", a, dtype="float32").get()) == 1


def test_too_few_observations_warn():
    with pytest.warns(RuntimeWarning, match="Degrees of freedom"):
        assert np.isnan(cp.cov(cp.ones((2, 1), "float32"), dtype="float32").get()).all()


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda a: cp.average(a, weights=a[0]), TypeError, "needs an axis"),
        (lambda a: cp.average(a, 0, a[0]), ValueError, r"\(2, 3\) or \(2,\), not \(3,\)"),
        (lambda a: cp.average(a, 0, [1, -1]), ZeroDivisionError, "sum to zero"),
        (lambda a: cp.cov(a[None]), ValueError, "at most 2 dimensions in a, not 3"),
        (lambda a: cp.cov(a, ddof=0.5), ValueError, "integer as ddof, not 0.5"),
        (lambda a: cp.cov(a, fweights=[1, 2]), RuntimeError, r"shape \(3,\), not \(2,\)"),
        (lambda a: cp.cov(a, fweights=[1, 2, 0.5]), TypeError, "whole numbers"),
        (lambda a: cp.cov(a, aweights=[1, 2, -1]), ValueError, "not negative"),
    ],
)
def test_a_bad_argument_is_refused(call, error, text):
    with pytest.raises(error, match=text):
        call(cp.asarray(sample((2, 3))))
