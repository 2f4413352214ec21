"""Every kernel of a product, with sizes that cross the edges of its tiles."""

import dataclasses
import itertools
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from support.arrays import DTYPES, agree, mirror, same, sample, views

import ringway.array as cp
from ringway.array._base import context
from ringway.array._products.gemm import gemm

TRANSPOSITIONS = list(itertools.product([False, True], repeat=2))


def whole(shape, dtype="float32", seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    values = sample(shape, "complex64" if "complex" in dtype else "float32", seed)
    return np.round(values).astype(dtype)


def matrices(m, k, n, turned=(False, False), dtype="float32", make=whole):
    a = make((k, m), dtype, 1).T if turned[0] else make((m, k), dtype, 1)
    b = make((n, k), dtype, 2).T if turned[1] else make((k, n), dtype, 2)
    return a, b


def device_with(serial, **abilities):
    """The current device, as if it had other limits."""
    other = context.Context(context.current().driver)
    other.serial, other.abilities = serial, dataclasses.replace(other.abilities, **abilities)
    return other


@pytest.mark.portable
@pytest.mark.parametrize("turned", TRANSPOSITIONS)
def test_every_transposition(turned):
    agree("matmul", *matrices(35, 19, 29, turned), tolerance=0)


@pytest.mark.broad
@pytest.mark.parametrize("shape", [(67, 17, 66), (13, 75, 14), (130, 1, 257)])
def test_shapes_that_take_each_size_of_tile(shape):
    agree("matmul", *matrices(*shape), tolerance=0)


@pytest.mark.big
@pytest.mark.parametrize("turned", TRANSPOSITIONS)
@pytest.mark.parametrize("shape", [(100, 784, 1000), (531, 270, 517), (9, 70001, 20), (3000, 5, 7)])
def test_large_products(shape, turned):
    agree("matmul", *matrices(*shape, turned), tolerance=0)


@pytest.mark.portable
@pytest.mark.parametrize("turned", TRANSPOSITIONS)
@pytest.mark.parametrize("shape", [(37, 43, 1), (1, 43, 37), (2, 70, 11), (11, 9, 2), (300, 3, 1)])
def test_thin_products(shape, turned):
    agree("matmul", *matrices(*shape, turned), tolerance=0)


@pytest.mark.parametrize("shape", [(1, 9001, 1), (1, 1100, 9), (12, 530, 13)])
def test_a_long_inner_axis_is_cut_into_parts(shape):
    a, b = matrices(*shape)
    out = whole((shape[2], 2 * shape[0]))[:, ::2].T
    same(gemm(*mirror((a, b, out)), 2, -1), 2 * (a @ b) - out, 0)


@pytest.mark.big
def test_a_large_matrix_times_vectors_with_gaps():
    a, b = matrices(301, 259, 2)
    agree("matmul", a, b, tolerance=0)
    agree("matmul", b[::-1, 0], a.T, tolerance=0)


@pytest.mark.big
def test_a_long_sum_stays_accurate():
    x = np.full(2**22, 0.1, np.float32)
    exact = float(x[0]) ** 2 * x.size
    assert float(mirror(x) @ mirror(x)) == pytest.approx(exact, rel=1e-4)


@pytest.mark.broad
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    make = whole if dtype == "float16" else sample
    agree("matmul", *matrices(13, 9, 17, (True, True), dtype, make))
    agree("matmul", *matrices(2, 35, 9, (False, False), dtype, make))
    agree("matmul", *matrices(3, 35, 1, (False, False), dtype, make))


@pytest.mark.broad
def test_narrow_dtypes_are_summed_in_wide_ones():
    ones = np.ones(4096, np.float16)  # In float16, 2048 + 1 is 2048.
    same(mirror(ones) @ mirror(ones), np.float16(4096), 0)
    agree("matmul", np.ones(256, bool), np.ones(256, bool))
    agree("matmul", sample((3, 4), "int8"), sample((4, 2), "float32"))


@pytest.mark.broad
@pytest.mark.parametrize(
    ("serial", "abilities"),
    [
        (True, {"vector_floats": 16, "local_memory": 32768}),
        (True, {"vector_floats": 8, "local_memory": 32768}),
        (True, {"vector_floats": 4, "local_memory": 16384}),
        (False, {"largest_group": 32}),
        (False, {"largest_group": 1, "local_memory": 1024}),
    ],
)
def test_other_vector_widths_and_group_limits(serial, abilities):
    device = device_with(serial, **abilities)
    for dtype, turned in [("float32", (0, 0)), ("float32", (1, 1)), ("complex64", (0, 1))]:
        for shape in [(13, 70, 35), (1, 35, 9), (3, 35, 1)]:
            a, b = matrices(*shape, turned, dtype)
            same(cp.asarray(a, device=device) @ cp.asarray(b, device=device), a @ b, 0)


@settings(max_examples=40)
@given(st.data(), st.sampled_from(["matmul", "vecdot"]))
def test_batches_broadcast_over_any_strides(data, name):
    signature = getattr(np, name).signature
    shapes = data.draw(
        hnp.mutually_broadcastable_shapes(signature=signature, max_dims=3, min_side=0, max_side=4)
    )
    agree(name, *(data.draw(views(shape)) for shape in shapes.input_shapes))


def test_sums_down_the_columns_of_two_matrices():
    agree("vecdot", whole((9, 21)), whole((9, 21), seed=1), axis=0, tolerance=0)


def test_batches_of_tiles():
    agree("matmul", whole((2, 1, 13, 5))[::-1], whole((3, 5, 26))[..., ::-2], tolerance=0)
    agree("matmul", whole((7, 2, 5)), whole((5, 13)), tolerance=0)


def test_more_batch_axes_than_a_kernel_takes():
    agree("matmul", whole((2, 1) * 4 + (2, 3)), whole((1, 2) * 4 + (3, 2)), tolerance=0)


@pytest.mark.parametrize("side", [3, 13])
def test_nan_and_infinity_reach_only_their_own_rows_and_columns(side):
    a, b = matrices(side, 5, side)
    a[-1, -1], b[0, -1] = np.nan, np.inf
    agree("matmul", a, b, tolerance=0)


@pytest.mark.parametrize("side", [3, 13])
def test_out_may_be_an_operand(side):
    a, b = matrices(side, side, side)
    x = mirror(a)
    x @= mirror(b)
    same(x, a @ b, 0)
    assert cp.matmul(x, x, out=x.T).base is x
    same(x.T, (a @ b) @ (a @ b), 0)


@pytest.mark.parametrize("side", [4, 20])
def test_gemm_updates_a_block_of_the_matrix_that_it_reads(side):
    a = whole((side, side))
    x = mirror(a)
    gemm(x[2:, :2], x[:2, 2:], x[2:, 2:], -1, 1)
    a[2:, 2:] -= a[2:, :2] @ a[:2, 2:]
    same(x, a, 0)


@pytest.mark.broad
@pytest.mark.parametrize("dtype", ["int8", "int32", "float16", "complex64"])
def test_gemm_scales(dtype):
    alpha = 2j if dtype == "complex64" else -2
    a, b = matrices(12, 3, 13, dtype=dtype)
    out = whole((12, 13), dtype)
    same(gemm(*mirror((a, b, out)), alpha, -3), alpha * (a @ b) - 3 * out, 0)


@pytest.mark.parametrize("shape", [(2, 3, 2), (13, 3, 17), (2, 0, 2)])
def test_gemm_does_not_read_what_it_replaces(shape):
    a, b = matrices(*shape)
    same(gemm(*mirror((a, b, np.full(shape[::2], np.nan, np.float32)))), a @ b, 0)


@pytest.mark.broad
def test_the_left_vector_is_conjugated():
    for m, n in [(1, 1), (1, 13), (13, 12)]:
        a, b = whole((m, 1, 6), "complex64"), whole((n, 6), "complex64", 1)
        agree("vecdot", a, b, tolerance=0)
        agree("vecdot", b, a, tolerance=0)
        agree("vecdot", a, b.T.copy().T, tolerance=0)


def test_options():
    a, b = whole((3, 2, 4)), whole((4, 5, 2))
    agree("matmul", a, b, axes=[(0, 2), (0, 1), (2, 0)])
    agree("matmul", a, b[..., 0], out=np.zeros((2, 3, 2, 5), np.float32))
    agree("vecdot", a, a[0], axis=-2)
    agree("vecdot", a, a, axis=1, keepdims=True)
    agree("vecdot", a, a, keepdims=True, out=np.zeros((3, 2, 1), np.float32))
    assert agree("matmul", a, b[..., 0], order="F").flags.f_contiguous


@pytest.mark.broad
def test_casts():
    a, b = sample((3, 4), "int8"), sample((4, 2), "int8")
    agree("matmul", a, b, dtype="int32")
    agree("matmul", a, b, out=np.zeros((3, 2), np.float32))
    agree("matmul", a.astype("float32") / 3, b, dtype="int32", casting="unsafe")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x @ x, ValueError, r"\(2, 3\) and \(2, 3\) have 3 and 2"),
        (lambda x: x @ x[0, 0], ValueError, "1 or more dimensions in operand 1"),
        (lambda x: cp.matmul(x, x.T, axis=0), TypeError, "^matmul takes the options .* not axis"),
        (lambda x: cp.vecdot(x, x[:, :1]), ValueError, "have 3 and 1"),
        (lambda x: operator.imatmul(x[:, :2], x[:, 0]), ValueError, "dimensions in b"),
        (lambda x: x @ np.ones(3), TypeError, "not numpy.ndarray"),
        (lambda x: cp.matmul(x, x.T, out=x), ValueError, r"shape \(2, 2\), but its output"),
        (lambda x: cp.matmul(x[:1], x.T, out=x[:, :2]), ValueError, "but its output"),
        (lambda x: cp.matmul(x, x.T, out=np.ones((2, 2))), TypeError, "on the device as out"),
        (lambda x: cp.matmul(x, x.T, dtype="int32"), TypeError, "cannot cast float32 to int32"),
        (lambda x: cp.matmul(x, x.T, axes=[0, 1]), ValueError, "axes"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(cp.empty((2, 3), "float32"))
