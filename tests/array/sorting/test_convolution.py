import numpy as np
import pytest
from support.arrays import agree, sample

import ringway.array as cp
from ringway.array import _convolution


@pytest.mark.portable
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_sequences_of_any_lengths_slide_as_in_numpy(name, mode):
    for n, taps in [(1, 1), (4, 4), (4, 7), (7, 4), (3, 40), (45, 38), (261, 2)]:
        agree(name, sample(n)[::-1], sample(taps, seed=1), mode)


@pytest.mark.broad
@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float16", "complex64"])
def test_a_correlation_has_numpys_dtype_and_conjugates(dtype):
    agree("correlate", sample(3, dtype), sample(40, dtype, 1), "full")


def test_an_infinite_tap_does_not_meet_the_ends():
    agree("convolve", np.ones(40, "f"), np.array([1, np.inf, 1], "f"))


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_taps_are_shared_among_launches(monkeypatch, mode):
    monkeypatch.setattr(_convolution, "_MOST_TAPS", 7)
    for n, taps in [(9, 8), (45, 45), (90, 38)]:
        agree("convolve", sample(n), sample(taps, seed=1), mode)


@pytest.mark.big
@pytest.mark.portable
def test_a_long_sum_has_all_its_terms():
    agree("correlate", np.ones(70_000, "f"), np.ones(70_000, "f"), tolerance=0)


@pytest.mark.big
def test_a_long_convolution_is_shared_out():
    agree("convolve", sample(10_001), sample(50, seed=1), tolerance=1e-4)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda a: cp.convolve(a, a, "half"), "not 'half'"),
        (lambda a: cp.convolve(a, a[:0]), r"not \(0,\)"),
        (lambda a: cp.correlate(a[None], a), r"not \(1, 2\)"),
    ],
)
def test_bad_sequences_are_refused(call, text):
    with pytest.raises(ValueError, match=text):
        call(cp.empty(2, "float32"))
