import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from support.arrays import agree, shapes, views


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

    def write(xp, a, key, value):
        a[key] = value
        return a

    agree(write, a, key, value, tolerance=0)
