import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import agree, same, sample, shapes, views

import ringway.array as cp

INF = np.inf


@pytest.mark.portable
@pytest.mark.parametrize("scale", [1, 2.0**-100, 2.0**100])
def test_a_length_is_exact_at_any_scale(scale):
    same(cp.linalg.norm(cp.asarray([3 * scale, -4 * scale], "float32")), np.float32(5 * scale), 0)


@pytest.mark.broad
@settings(max_examples=25)
@given(st.data(), st.sampled_from([2, 1, 0, 3, 0.5, -1, INF, -INF]), st.booleans())
def test_vector_norms_over_any_axes(data, ord, keepdims):
    x = data.draw(views(shapes(max_dims=3, min_side=1, max_side=3)))
    axes = data.draw(st.permutations(range(x.ndim)))[: data.draw(st.integers(0, x.ndim))]
    agree("linalg.vector_norm", x, axis=tuple(axes) or None, keepdims=keepdims, ord=ord)


@pytest.mark.broad
@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float64", "complex64"])
def test_a_norm_is_a_real_float(dtype):
    for ord in (None, 1, 3, -INF):
        agree("linalg.norm", sample(6, dtype), ord)


@pytest.mark.broad
@pytest.mark.parametrize("ord", [2, 3, 50, -2])
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_no_power_leaves_the_range(ord, scale):
    x = sample(7)
    found = cp.linalg.norm(cp.asarray(x * np.float32(scale)), ord).item()
    assert found / scale == pytest.approx(np.linalg.norm(x.astype(float), ord), rel=1e-5)


@pytest.mark.broad
@pytest.mark.parametrize(
    ("x", "ord"), [([1e-30] * 100, 0.04), ([1e30, 1e-20], 0.05), ([1e30, 1e-20], -0.05)]
)
def test_a_small_order_loses_no_element(x, ord):
    found = cp.linalg.norm(cp.asarray(x, "float32"), ord).item()
    assert found / np.linalg.norm(x, ord) == pytest.approx(1, rel=1e-4)


@pytest.mark.broad
@pytest.mark.parametrize("ord", [2, 1, 0, 3, 0.5, -0.5, -1, INF, -INF])
def test_zeros_infinities_and_nans(ord):
    x = np.float32([[0, -0.0], [0, 2], [-INF, 1], [INF, INF], [np.nan, 1], [INF, -np.nan]])
    agree("linalg.norm", x, ord, axis=1)


@pytest.mark.broad
@pytest.mark.parametrize("ord", [None, "fro", 1, -1, INF, -INF])
def test_matrix_norms_on_the_device(ord):
    agree("linalg.norm", sample((3, 2, 4)), ord, axis=(2, 0), keepdims=True)
    agree("linalg.matrix_norm", sample((2, 3, 4)), ord=ord)
    if ord:
        singular = [[1, 2], [2, 4]], [[0, 0], [0, 1]], [[np.nan, 0], [0, 1]]
        agree("linalg.cond", np.float32([[[1, 2], [3, 4]], *singular]), ord)
        same(cp.linalg.cond(np.eye(1, dtype="float32"), ord), np.float32(1))


@pytest.mark.broad
@pytest.mark.parametrize("ord", ["nuc", 2, -2])
def test_matrix_norms_of_singular_values(host, ord):
    agree("linalg.norm", sample((3, 2, 4)), ord, axis=(2, 0), keepdims=True)
    agree("linalg.cond", np.float32([[1, 2], [3, 4]]), ord, tolerance=1e-4)
    same(cp.linalg.cond(cp.zeros((2, 2), "float32"), ord), np.float32(INF))


@pytest.mark.broad
def test_nothing_has_no_length():
    for ord in (None, 1, INF):
        same(cp.linalg.norm(cp.empty((2, 0), "float32"), ord, axis=1), np.zeros(2, "float32"))
    agree("linalg.norm", sample((2, 2, 2)), keepdims=True)


@pytest.mark.parametrize(
    ("shape", "ord", "text"),
    [
        (2, "fro", "a number as the order for vectors, not 'fro'"),
        ((2, 2), 3, "the order for matrices, not 3"),
        ((2, 2, 2), 2, "one axis or two, not 3"),
        (0, -INF, "at least one element"),
    ],
)
def test_an_order_that_does_not_apply_is_refused(shape, ord, text):
    with pytest.raises(ValueError, match=text):
        cp.linalg.norm(cp.empty(shape, "float32"), ord)
