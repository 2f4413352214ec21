import numpy as np
import pytest
from support.arrays import mirror, same, sample

import ringway.array as cp

NORM = cp.ReductionKernel("T x", "T y", "x * x", "a + b", "y = sqrt(a)", "0", "norm")


@pytest.mark.portable
def test_a_norm_along_an_axis():
    x = sample((7, 300))
    same(NORM(mirror(x), axis=1), np.linalg.norm(x, axis=1))


@pytest.mark.broad
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2)])
@pytest.mark.parametrize("dtype", ["float16", "float64", "complex64"])
def test_any_axes(axis, dtype):
    x = np.abs(sample((3, 4, 5), dtype)).astype(sample(1, dtype).dtype)
    same(NORM(mirror(x), axis=axis, keepdims=True), np.sqrt((x * x).sum(axis, keepdims=True)))


@pytest.mark.broad
def test_inputs_are_broadcast_and_all_pieces_see_numbers_and_sizes():
    kernel = cp.ReductionKernel(
        "T x, T w, T shift",
        "T y",
        "x * w + shift",
        "a + b",
        "y = a / (_in_ind.size() / _out_ind.size()) - shift",
        "0",
    )
    x, w, out = sample((6, 40)), sample(40, seed=1), cp.empty(6, "float32")
    assert kernel(*mirror((x, w)), 3, axis=1, out=out) is out
    same(out, (x * w).mean(1))


@pytest.mark.broad
def test_a_struct_as_the_total_and_two_outputs():
    kernel = cp.ReductionKernel(
        "T x",
        "T top, int64 place",
        "best{x, _J}",
        "a.value > b.value || (a.value == b.value && a.index < b.index) ? a : b",
        "top = a.value; place = a.index",
        "{-INFINITY, 0}",
        reduce_type="best",
        preamble="struct best { T value; long long index; };",
    )
    x, top, place = sample((5, 700)), cp.empty(5, "float32"), cp.empty(5, "int64")
    kernel(mirror(x), top, place, axis=1)
    same((top, place), (x.max(1), x.argmax(1)))


@pytest.mark.broad
def test_no_elements_give_the_identity_if_there_is_one():
    empty = cp.empty((0, 3), "float32")
    product = cp.ReductionKernel("T x", "T y", "x", "a * b", "y = a", 1)
    assert product(empty, axis=0).tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="has no identity"):
        cp.ReductionKernel("T x", "T y", "x", "a + b", "y = a", None)(empty, axis=0)


@pytest.mark.broad
def test_a_template_with_constructors_as_the_total():
    kernel = cp.ReductionKernel(
        "T x",
        "T spread",
        "span<T>(x)",
        "a.joined(b)",
        "spread = a.high - a.low",
        "INFINITY, -INFINITY",
        reduce_type="span<T>",
        preamble="""template <class V> struct span {
            V low, high;
            __device__ span(V x) : low(x), high(x) {}
            __device__ span(V low, V high) : low(low), high(high) {}
            __device__ span joined(span b) const { return {min(low, b.low), max(high, b.high)}; }
        };""",
    )
    x = sample((5, 300))
    same(kernel(mirror(x), axis=1), np.ptp(x, axis=1))


def test_an_identity_that_cannot_be_made_is_refused_with_its_line():
    preamble = "struct S { int k; S(int k) : k(k) {} };"
    kernel = cp.ReductionKernel("T x", "T y", "x", "a", "", None, "f", "S", preamble=preamble)
    with pytest.raises(cp.cuda.compiler.CompileException, match="line 1 of f's identity: no S"):
        kernel(cp.empty(3, "int32"))
