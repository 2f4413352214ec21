import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from support.arrays import DTYPES, INTEGERS, agree, same, sample, shapes, views

import ringway.array as cp
from ringway.array._base import context
from ringway.array._indexing import walk


@st.composite
def keys(draw, shape):
    """Any mix of indices, in which the arrays and masks broadcast together."""
    common = draw(st.one_of(shapes(max_dims=2, max_side=4), st.tuples(st.integers(1, 4))))
    kinds = ["slice", "array", "array", "list", "integer", "mask", "none", "true", "ellipsis"]
    key, axis, elided = [], 0, False
    while axis < len(shape):
        kind, length = draw(st.sampled_from(kinds)), shape[axis]
        values = st.integers(-length, length - 1)
        if kind in ("none", "true"):
            key.append(None if kind == "none" else True)
        elif kind == "ellipsis":
            key += [...] * (not elided)
            axis, elided = axis + (0 if elided else draw(st.integers(0, 2))), True
        elif kind == "mask":
            mask = np.zeros(shape[axis : axis + draw(st.integers(1, 2))], bool)
            count = common[-1] if common and common[-1] <= mask.size else 1
            mask.flat[draw(st.permutations(range(mask.size)))[:count]] = True
            key.append(mask)
            axis += mask.ndim
        else:
            own = tuple(draw(st.sampled_from([n, 1])) for n in common[draw(st.integers(0, 1)) :])
            if kind in ("slice", "integer"):
                key.append(draw(st.slices(length) if kind == "slice" else values))
            else:
                array = draw(hnp.arrays(np.int64, own, elements=values))
                key.append(array.tolist() if kind == "list" and array.size else array)
            axis += 1
    return tuple(key)


@given(st.data())
def test_any_key_reads_as_in_numpy(data):
    a = data.draw(views(shapes(min_side=1)))
    agree(lambda xp, a, key: a[key], a, data.draw(keys(a.shape)), tolerance=0)


@given(st.data())
def test_any_key_writes_as_in_numpy(data):
    a = data.draw(views(shapes(min_side=1)))
    key = data.draw(keys(a.shape))
    shape = np.shape(a[key])
    shape = shape[data.draw(st.integers(0, len(shape))) :]
    value = data.draw(views(tuple(data.draw(st.sampled_from([n, n, 1])) for n in shape)))
    agree(assigned, a, key, value, tolerance=0)


def assigned(xp, a, key, value):
    a[key] = value
    return a


@pytest.mark.portable
@pytest.mark.parametrize("row", [(), (3,), (40,)])
def test_the_last_of_repeated_indices_wins(row):
    index = np.random.default_rng(0).integers(-7, 7, 300)
    agree(assigned, sample((7, *row)), index, sample((300, *row), seed=1), tolerance=0)


def test_a_broadcast_index_repeats_too():
    index = np.broadcast_to(np.array([2, 0]), (5, 2))
    agree(assigned, sample(4), index, sample((5, 2), seed=1), tolerance=0)


@pytest.mark.big
@pytest.mark.parametrize("shape, axis", [((50, 64), 0), ((64, 50), 1), ((50,), 0)])
def test_cores_that_share_an_assignment_keep_its_order(shape, axis):
    key = (*[slice(None)] * axis, np.random.default_rng(0).integers(0, 50, 20_000))
    a = sample(shape)
    agree(lambda xp, a, key: a[key], a, key, tolerance=0)
    agree(assigned, a, key, sample(a[key].shape, seed=1), tolerance=0)


def test_indices_out_of_range_wrap_and_spare_the_neighbours():
    index = np.array([5, -6, 2**63 - 1, -(2**63), 1001])
    whole = sample(15)
    ours = cp.asarray(whole)
    same(ours[5:10][cp.asarray(index)], whole[5:10][index % 5], 0)
    ours[5:10][cp.asarray(index)] = cp.asarray(whole[:5])
    whole[5:10][index % 5] = whole[:5]
    same(ours, whole, 0)


@pytest.mark.broad
def test_values_and_indices_are_read_before_any_write():
    order = np.random.default_rng(0).permutation(300)
    expected = np.empty_like(order)
    expected[order] = order[::-1]
    a = cp.asarray(order)
    a[a] = a[::-1]
    same(a, expected)
    mask = sample(300, "bool")
    ours = cp.asarray(mask)
    ours[ours[::-1]] = False
    same(ours, mask & ~mask[::-1])


@pytest.mark.parametrize(
    "key",
    [
        [],
        range(0),
        ([], slice(1, None)),
        False,
        np.True_,
        (0, True, ...),
        (np.array(1), slice(None), [0, 1]),
        (slice(None), [0], ..., [1]),
        (slice(None), [0], None, [1]),
        (slice(None), (0, 1)),
        (range(2), np.int8(1)),
        [[True, False, True], [False, False, True]],
        np.zeros((2, 3, 4), bool),
    ],
)
def test_rare_keys_from_the_host(key):
    a = sample((2, 3, 4))
    same(cp.asarray(a)[key], a[key], 0)
    same(assigned(cp, cp.asarray(a), key, 7), assigned(np, a, key, 7), 0)


def test_a_list_may_hold_arrays():
    a = sample(5)
    same(cp.asarray(a)[[cp.asarray(3), 1]], a[[3, 1]], 0)


def test_one_value_goes_through_a_mask_without_waiting(monkeypatch):
    a, mask = sample((4, 5, 3)), sample(5, "bool")
    ours = cp.asarray(a)
    with monkeypatch.context() as patch:
        patch.setattr(type(ours._context.thread.lane.queue), "read", None)
        ours[:, cp.asarray(mask)] = 2
        ours[0, cp.asarray(~mask)] = cp.asarray(a[1, 1])
    a[0, ~mask] = a[1, 1]
    a[:, mask] = 2
    same(ours, a, 0)


@pytest.mark.parametrize(
    "key, words",
    [
        (1.5, "not float64"),
        (np.ones(2, np.float32), "not float32"),
        ("x", "an index must be"),
        (np.ones(3, bool), r"shape \(2,\) of its axes, not \(3,\)"),
        (([0, 1], [0, 1, 2]), r"\(2,\) \(3,\) do not broadcast"),
        (([0], [0], [0], [0]), "too many indices"),
        ((..., [0]), "size 0"),
        (([0], 3), "index 3 is out of bounds"),
    ],
)
def test_a_bad_key_is_refused(key, words):
    with pytest.raises(IndexError, match=words):
        cp.empty((2, 3, 0), "float32")[key]


@pytest.mark.parametrize("key", [[0, 1], np.array([True, True, False])])
def test_values_of_the_wrong_shape_are_refused(key):
    with pytest.raises(ValueError, match="could not broadcast"):
        cp.empty(3, "float32")[key] = cp.empty(3, "float32")


@pytest.mark.slow
@pytest.mark.big
def test_offsets_beyond_31_bits():
    size = 2**31 + 64
    if context.current().abilities.largest_buffer < size:
        pytest.skip("the device has no buffer so large")
    a, index = cp.zeros(size, bool), np.array([3, 2**31 - 1, 2**31, size - 1])
    a[index] = cp.ones(4, bool)
    same(cp.flatnonzero(a), index)
    same(a[::-1][size - 1 - index], np.ones(4, bool))


@pytest.mark.broad
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_is_moved_whole(dtype):
    a, mask = sample((6, 2), dtype), sample((6, 2), "bool")
    index = np.array([4, 1, 4, 0], dtype if dtype in INTEGERS else "int32")
    agree(lambda xp, a, index: a[index], a, index, tolerance=0)
    agree(assigned, a, index, sample((4, 2), dtype, 1), tolerance=0)
    agree(assigned, a, mask, 1, tolerance=0)
    agree("nonzero", a)


@pytest.mark.broad
def test_more_axes_than_a_launch_takes(monkeypatch):
    monkeypatch.setattr(walk, "_MOST_AXES", 2)
    a, index = sample((3, 2, 2, 3, 2)).T, np.array([1, 0, 1, 1, 0, 0, 1])
    agree(lambda xp, a, index: a[index], a, index, tolerance=0)
    agree(assigned, a, index, sample(a[index].shape, seed=1), tolerance=0)


@pytest.mark.portable
@pytest.mark.parametrize(
    "size", [0, 1, 1023, 2100, 17_000, pytest.param(2_500_000, marks=pytest.mark.big)]
)
def test_positions_are_found_across_groups(size):
    agree("flatnonzero", sample(size, "bool"))
