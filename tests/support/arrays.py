"""Compare `ringway.array` with NumPy."""

import warnings

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import ringway.array as cp
from ringway.array._base import context, dtypes

DTYPES = list(dtypes.BY_NAME)
INTEGERS = [name for name in DTYPES if "int" in name]
FLOATS = ["float16", "float32", "float64"]
COMPLEX = ["complex64", "complex128"]
TOLERANCE = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}


def on_device(dtype):
    """What the device has in place of a dtype."""
    dtype = np.dtype(dtype)
    return dtype if context.current().abilities.float64 else dtypes.NARROWER.get(dtype, dtype)


def sample(shape, dtype="float32", seed=0):
    """Seeded values: normal floats, or integers within 50 of zero."""
    random, dtype = np.random.default_rng(seed), on_device(dtype)
    if dtype.kind in "biu":
        low, high = {"b": (0, 2), "i": (-50, 50), "u": (0, 100)}[dtype.kind]
        return np.asarray(random.integers(low, high, shape), dtype)
    values = random.standard_normal(shape)
    if dtype.kind == "c":
        values = values + 1j * random.standard_normal(shape)
    return np.asarray(values, dtype)


def mirror(value):
    """A NumPy array on the device, with the same strides. Lists and tuples are looked into."""
    if type(value) in (list, tuple):
        return type(value)(map(mirror, value))
    if not isinstance(value, np.ndarray):
        return value
    base = value.base
    if not (isinstance(base, np.ndarray) and base.flags.c_contiguous and value.size):
        return cp.asarray(value)
    if base.dtype != value.dtype or on_device(value.dtype) != value.dtype:
        return cp.asarray(value)
    skip = (value.ctypes.data - base.ctypes.data) // value.itemsize
    steps = tuple(stride // value.itemsize for stride in value.strides)
    return cp.asarray(base)._view(value.shape, steps, skip)


def same(actual, expected, tolerance=None):
    """Assert the shape, the dtype and the values. A tolerance of 0 demands equality."""
    if isinstance(expected, (list, tuple)):
        assert len(actual) == len(expected)
        for ours, theirs in zip(actual, expected, strict=True):
            same(ours, theirs, tolerance)
        return
    expected = np.asarray(expected)
    assert isinstance(actual, cp.ndarray), type(actual)
    assert (actual.shape, actual.dtype) == (expected.shape, on_device(expected.dtype))
    if actual.dtype.kind in "biu" or tolerance == 0:
        np.testing.assert_array_equal(actual.get(), expected.astype(actual.dtype))
    else:
        tolerance = tolerance or TOLERANCE[dtypes.real_of(actual.dtype).name]
        np.testing.assert_allclose(actual.get(), expected, rtol=tolerance, atol=tolerance)


def agree(call, *args, tolerance=None, **kwargs):
    """Assert that `call(xp, *args)`, or the function of that name, gives what NumPy's does."""
    if isinstance(call, str):
        name = call

        def call(xp, *args, **kwargs):
            for part in name.split("."):
                xp = getattr(xp, part)
            return xp(*args, **kwargs)

    actual = call(cp, *mirror(args), **{key: mirror(value) for key, value in kwargs.items()})
    with warnings.catch_warnings(action="ignore"):
        expected = call(np, *args, **kwargs)
    same(actual, expected, tolerance)
    return actual


def shapes(min_dims=0, max_dims=4, min_side=0, max_side=5):
    return hnp.array_shapes(
        min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=max_side
    )


@st.composite
def views(draw, shape=None, dtype="float32"):
    """A NumPy array of that shape, or of one from that strategy: transposed, reversed or gapped."""
    shape = shape if isinstance(shape, tuple) else draw(shapes() if shape is None else shape)
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, -1, 2])) for _ in shape]
    whole = [abs(step) * shape[axis] for axis, step in zip(order, steps, strict=True)]
    base = sample(1 + int(np.prod(whole)), dtype, draw(st.integers(0, 99))).copy()
    view = base[1:].reshape(whole)[(*(slice(None, None, step) for step in steps), ...)]
    return view.transpose(np.argsort(order).astype(int))
