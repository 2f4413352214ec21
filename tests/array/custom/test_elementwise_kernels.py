import numpy as np
import pytest
from hypothesis import given
from support.arrays import DTYPES, mirror, same, sample, views

import ringway.array as cp
from ringway._drivers.contract import CompileError

SQUARED = cp.ElementwiseKernel("T x, T y", "T z", "z = (x - y) * (x - y)", "squared")


@pytest.mark.portable
def test_arguments_are_broadcast_and_numbers_take_the_arrays_type():
    x, y = sample((30, 17)), sample(17, seed=1)
    same(SQUARED(*mirror((x, y))), (x - y) ** 2)
    same(SQUARED(mirror(x), 5), (x - 5) ** 2)


@pytest.mark.broad
@given(views())
def test_any_view_is_walked(x):
    same(SQUARED(mirror(x), 1), (x - 1) ** 2)


@pytest.mark.broad
@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_a_placeholder_stands_for_any_dtype(dtype):
    x, y = sample(9, dtype), sample(9, dtype, 1)
    same(SQUARED(*mirror((x, y))), (x - y) * (x - y), 1e-2 if dtype == "float16" else None)


@pytest.mark.broad
def test_an_output_that_is_passed_decides_its_type_and_keeps_what_is_not_set():
    kernel = cp.ElementwiseKernel("X x", "Z z", "if (x < 0) continue; z += x")
    x, z = sample(40), cp.ones(40, "float16")
    assert kernel(mirror(x), z) is z
    same(z, (1 + np.maximum(x, 0)).astype("float16"))
    with pytest.raises(TypeError, match="no argument that decides Z; pass z too"):
        kernel(mirror(x))


@pytest.mark.broad
def test_raw_arrays_are_indexed_as_if_contiguous():
    kernel = cp.ElementwiseKernel("T x, raw T y", "T z", "z = x + y[_ind.size() - i - 1]")
    x, y = sample((4, 6)), sample((6, 8), seed=1).copy()[:, ::2].T
    same(kernel(*mirror((x, y))), x + y[::-1, ::-1])


@pytest.mark.broad
def test_raw_arrays_know_their_shapes():
    kernel = cp.ElementwiseKernel(
        "raw T x",
        "T z",
        """const ptrdiff_t* at = _ind.get();
        decltype(x)::index_t turned[] = {at[1], at[0]};
        z = x[turned] + x.size() + 100 * x.shape()[1] + 1000 * x.strides()[0] + x.ndim""",
        reduce_dims=False,
    )
    x = sample((3, 5), "int32")
    same(kernel(mirror(x), cp.empty((5, 3), "int32")), x.T + 15 + 500 + 20000 + 2)


@pytest.mark.broad
def test_a_raw_output_may_be_a_view_or_be_made_from_size():
    kernel = cp.ElementwiseKernel("int32 k", "raw int32 z", "z[i] = k * i")
    same(kernel(3, size=5), 3 * np.arange(5, dtype="int32"))
    whole = cp.zeros(8, "int32")
    kernel(2, whole[::-2], size=3)
    assert whole.tolist() == [0, 0, 0, 4, 0, 2, 0, 0]


@pytest.mark.broad
def test_a_raw_input_that_may_be_changed_may_be_a_view():
    whole = cp.zeros(4, "int32")
    cp.ElementwiseKernel("raw _non_const T x", "", "x[i] = i + 1")(whole[::2], size=2)
    assert whole.tolist() == [1, 0, 2, 0]


@pytest.mark.portable
def test_atomic_additions_of_floats_lose_nothing():
    kernel = cp.ElementwiseKernel("int64 k, T w", "raw T sums", "atomicAdd(&sums[k], w)")
    keys, sums = np.arange(600) % 7, cp.zeros(7, "float32")
    kernel(mirror(keys), 0.5, sums)
    same(sums, (np.bincount(keys) / 2).astype("float32"))


@pytest.mark.broad
def test_several_outputs_a_preamble_options_and_code_around_the_loop():
    kernel = cp.ElementwiseKernel(
        "T x",
        "T low, bool big",
        "low = least(x, limit); big = x * 0.001 // Not 0, so true.",
        preamble="template <typename A> __device__ A least(A a, A b) { return a < b ? a : b; }",
        options=("-DLIMIT=2", "--use_fast_math"),
        loop_prep="const T limit = LIMIT",
        after_loop="low -= limit",
    )
    x = sample(50, "int16")
    same(kernel(mirror(x)), (np.minimum(x, 2) - 2, x != 0))


@pytest.mark.broad
def test_what_is_returned():
    x = cp.ones(3, "float32")
    assert cp.ElementwiseKernel("", "T z", "z *= 2", no_return=True)(x) is None
    assert x.tolist() == [2, 2, 2]
    same(cp.ElementwiseKernel("T x", "T z", "z = -x", return_tuple=True)(x), (-x.get(),))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: SQUARED(x), TypeError, "takes 2 arguments, or 3 with its outputs, not 1"),
        (lambda x: SQUARED(x, x.view("i4")), TypeError, r"y to be float32 \(as T is\), not int32"),
        (lambda x: SQUARED(x, x.get()), TypeError, "not numpy.ndarray; move it there"),
        (lambda x: SQUARED(x, x, 0), TypeError, "needs an array as its output z"),
        (lambda x: SQUARED(x, x[:2]), ValueError, "broadcast"),
        (lambda x: SQUARED(x, x, x[:1]), ValueError, "its output has"),
        (lambda x: SQUARED(x, x, size=3), ValueError, "size= only when all its arrays are raw"),
        (lambda x: SQUARED(1, 2), ValueError, "it needs size="),
        (lambda x: cp.ElementwiseKernel("T i", "T z", ""), ValueError, "parameter named i"),
        (lambda x: cp.ElementwiseKernel("T z", "T z", ""), ValueError, "two parameters named z"),
        (lambda x: cp.ElementwiseKernel("T* x", "T z", ""), ValueError, r"\[raw\] TYPE NAME"),
        (lambda x: cp.ElementwiseKernel("", "T z", "", "a b"), ValueError, "a name in C"),
        (
            lambda x: cp.ElementwiseKernel("T x", "T z", "z = 1;\nz = y", "mine")(x),
            CompileError,
            "line 2 of mine's operation: the name y is not declared.*\n    z = y",
        ),
        (
            lambda x: cp.ElementwiseKernel("T x", "T z", "x = 1")(x),
            CompileError,
            "before = cannot be changed",
        ),
        (
            lambda x: cp.ElementwiseKernel("T x", "T z", "z = threadIdx.x")(x),
            CompileError,
            "only a RawKernel has blocks",
        ),
    ],
)
def test_a_wrong_call_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call(cp.empty(3, "float32"))
