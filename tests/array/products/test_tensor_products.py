"""dot, tensordot, einsum and their like."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import agree, mirror, on_device, same, sample, views

import ringway.array as cp
from ringway.array._products import einstein


def operands(*shapes, dtype="float32"):
    return [sample(shape, dtype, seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        *(("dot", [a, b]) for a in [(3,), (2, 3), (2, 1, 3)] for b in [(3,), (3, 4), (2, 3, 4)]),
        *((name, [(), (2, 3)]) for name in ("dot", "inner", "outer", "kron")),
        ("dot", [(2, 0), (3, 0, 2)]),
        ("vdot", [(2, 3), (3, 2)]),
        ("inner", [(2, 3), (4, 2, 3)]),
        ("outer", [(2, 3), (4,)]),
        ("kron", [(2, 3), (2, 2, 2)]),
        ("kron", [(0, 3), (2,)]),
        ("tensordot", [(2, 3, 4), (3, 4, 5)]),
        ("cross", [(4, 1, 3), (2, 3)]),
        ("trace", [(3, 4, 2)]),
    ],
)
def test_shapes(name, shapes):
    agree(name, *operands(*shapes))


@pytest.mark.parametrize("axes", [0, 1, (1, 0), ([2, 1], [0, 2]), ([-1], [0]), ([], [])])
def test_tensordot_axes(axes):
    agree("tensordot", *operands((2, 3, 3), (3, 4, 3)), axes=axes)


def test_out_and_other_options():
    a, b = operands((2, 3), (4, 3, 2))
    agree("dot", a, b, out=np.zeros((2, 4, 2), np.float32))
    agree("dot", a, b[0], out=np.zeros((2, 2), np.float32))
    agree("dot", a, a[0], out=np.zeros(2, np.float32))
    agree("outer", a[0], a[1], out=np.zeros((3, 3), np.float32))
    agree("trace", b, 1, 2, 1)
    agree("cross", a.T, b, axisa=0, axisb=1, axisc=0)
    agree("einsum", "ij,kji->ki", a, b, out=np.zeros((4, 2), np.float32))
    assert agree("einsum", "ij,kjl->ikl", a, b, order="F").flags.f_contiguous


@pytest.mark.broad
@pytest.mark.parametrize("lengths", [(2, 2), (2, 3), (3, 2)])
def test_cross_in_a_plane(lengths):
    with pytest.warns(DeprecationWarning, match="2 elements"):
        agree("cross", *operands(*((4, n) for n in lengths), dtype="int32"))


@pytest.mark.broad
@pytest.mark.parametrize("dtype", ["bool", "int8", "complex64"])
def test_dtypes(dtype):
    a, b = operands((3, 4), (3, 4), dtype=dtype)
    for name in ("vdot", "inner", "kron"):
        agree(name, a, b)
    agree("trace", a)
    agree("einsum", "ij,ik->j", a, b)
    agree("einsum", "ij,ij,k->k", a, b, a[0], dtype="complex64", tolerance=1e-4)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ba", [(2, 3)]),
        ("aB", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("i...i -> ...", [(3, 2, 3)]),
        (",i", [(), (3,)]),
        ("...ij,...jk", [(2, 1, 2, 3), (4, 3, 2)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
        ("ij,j->ij...", [(2, 1), (0,)]),
        ("bqhd,bkhd->bhqk", [(2, 13, 2, 3), (2, 12, 2, 3)]),
        ("ea,fb,abcd,gc,hd->efgh", [(2, 3), (2, 3), (3, 3, 3, 3), (2, 3), (2, 3)]),
    ],
)
def test_einsum(subscripts, shapes):
    agree("einsum", subscripts, *operands(*shapes), tolerance=1e-4)


@pytest.mark.broad
@settings(max_examples=80)
@given(st.data(), st.lists(st.text("abcd", max_size=3), min_size=1, max_size=4))
def test_any_einsum(data, terms):
    lengths = {label: data.draw(st.sampled_from([2, 3, 2, 1, 0])) for label in "abcd"}
    arrays = []
    for term in terms:
        flat = data.draw(st.sets(st.sampled_from("abcd"), max_size=1))
        shape = tuple(1 if label in flat else lengths[label] for label in term)
        arrays.append(data.draw(views(shape, "int32")))
    output = data.draw(st.permutations(sorted({*"".join(terms)})))[: data.draw(st.integers(0, 4))]
    arrow = data.draw(st.sampled_from(["", "->" + "".join(output)]))
    agree("einsum", ",".join(terms) + arrow, *arrays)


def test_einsum_with_sublists():
    a, b = operands((2, 3, 4), (4, 3))
    agree("einsum", a, [..., 30, 1], b, [1, 30])
    agree("einsum", a, [27, 0, 1], b, [1, 2])
    agree("einsum", a, [0, 1, 2], b, [2, 1], [1, 0])


def test_einsum_and_cross_take_arrays_on_the_host_as_cupys_do():
    a, b = operands((2, 3), (3,))
    same(cp.einsum("ij,j", a, mirror(b)), a @ b)
    same(cp.cross(mirror(a), b), np.cross(a, b))


def test_a_python_number_does_not_widen_an_array():
    a = sample((2, 3))
    x = mirror(a)
    same([cp.kron(2.0, x), cp.dot(x, 2), cp.einsum(",ij", 2.0, x)], [2 * a] * 3)


@pytest.mark.portable
def test_out_may_have_the_dtype_that_the_device_computes_in():
    a, b = np.int32([1, 2]), np.float32([3, 4])
    out = cp.empty((), on_device(float))
    same(cp.einsum("i,i", *mirror((a, b)), out=out), a @ b)


def test_einsum_of_one_array_is_a_view():
    x = cp.zeros((3, 3), "float32")
    cp.einsum("ii->i", x)[...] = 1
    same(x, np.eye(3, dtype=np.float32))


@pytest.mark.parametrize(
    ("optimize", "sizes"),
    [
        *((way, [9, 9]) for way in (False, True, "greedy", "optimal", ("greedy", 100))),
        (["einsum_path", (0, 1), (0, 1)], [81, 9]),
    ],
)
def test_einsum_contracts_in_a_cheap_order_or_the_one_given(optimize, sizes, monkeypatch):
    made, paired = [], einstein.paired
    monkeypatch.setattr(einstein, "paired", lambda *args: made.append(paired(*args)) or made[-1])
    arrays = operands((9, 9), (9, 9), (9,))
    agree("einsum", "ij,jk,k", *arrays, optimize=optimize, tolerance=1e-4)
    assert [x.size for x in made] == sizes


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: cp.dot(x, x), ValueError, "dot needs equal inner lengths"),
        (lambda x: cp.dot(x.T, x[None], out=x), ValueError, "but its output has"),
        (lambda x: cp.dot(x[0], x[0], out=x[1]), ValueError, r"shape \(\), but its output"),
        (lambda x: cp.dot(x, x[0], out=x[:, :2]), ValueError, r"shape \(2,\), but its output"),
        (lambda x: cp.dot(x[0], 2, out=x), ValueError, r"shape \(3,\), but its output"),
        (lambda x: cp.vdot(x, x[0]), ValueError, "have 6 and 3"),
        (lambda x: cp.inner(x, x.T), ValueError, r"have \[3\] and \[2\]"),
        (lambda x: cp.tensordot(x, x, -1), ValueError, "0 or more, not -1"),
        (lambda x: cp.tensordot(x, x, ([0, 0], [0, 0])), ValueError, "repeated axis"),
        (lambda x: cp.tensordot(x, x, 3), IndexError, "out of bounds"),
        (lambda x: cp.cross(x, x[:, :1]), ValueError, "2 or 3 elements"),
        (lambda x: cp.einsum("ij"), ValueError, "at least one operand"),
        (lambda x: cp.einsum("ij,jk", x), ValueError, "for 2 operands, not 1"),
        (lambda x: cp.einsum("i", x), ValueError, "which has 2 dimensions"),
        (lambda x: cp.einsum("i..", x), ValueError, "must be letters"),
        (lambda x: cp.einsum("ij->ii", x), ValueError, "once, and no other"),
        (lambda x: cp.einsum("ij->k", x), ValueError, "once, and no other"),
        (lambda x: cp.einsum("i...->i", x), ValueError, r"needs \.\.\."),
        (lambda x: cp.einsum("ii", x[:1]), ValueError, "length 1, but 3 in operand 0"),
        (lambda x: cp.einsum("ij,jk", x, x), ValueError, "length 3, but 2 in operand 1"),
        (lambda x: cp.einsum("ij", x, optimize="best"), TypeError, "optimize must be .* 'best'"),
        (lambda x: cp.einsum(x, [0, 52]), ValueError, "from 0 to 51"),
        (lambda x: cp.einsum("ij", x, dtype="int8", casting="safe"), TypeError, "cannot cast"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(mirror(sample((2, 3))))
