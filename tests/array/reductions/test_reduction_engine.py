"""What a `Reduction` offers beyond the needs of NumPy's routines."""

import numpy as np
import pytest
from support.arrays import mirror, same, sample

import ringway.array as cp
from ringway._drivers.contract import CompileError
from ringway.array._kernels.reduction import Reduction

SPAN = """
typedef struct { float low, high; long places; } Span;
Span span(float low, float high, long places) { Span made = {low, high, places}; return made; }
"""


def spans(accumulator_bytes):
    return Reduction(
        "spans",
        "T x, T y, T scale, raw T shifts",
        "T low, T high, int64 places",
        "span(x * scale + y, x + shifts[rw_output], x > 0 ? rw_position : 0)",
        "span(min(a.low, b.low), max(a.high, b.high), a.places + b.places)",
        "low = a.low * scale; high = a.high; places = a.places + rw_count * rw_output + rw_lines",
        "{INFINITY, -INFINITY, 0}",
        "Span",
        SPAN,
        accumulator_bytes=accumulator_bytes,
    )


@pytest.mark.portable
def test_a_struct_is_folded_from_broadcast_inputs_into_several_outputs():
    x, y, shifts = sample((40, 6, 30)).T, sample((6, 1), seed=1), sample(6, seed=2)
    positions = np.arange(1200).reshape(30, 1, 40)
    expected = (
        2 * (2 * x + y).min(axis=(0, 2)),
        x.max(axis=(0, 2)) + shifts,
        (positions * (x > 0)).sum(axis=(0, 2)) + 1200 * np.arange(6) + 6,
    )
    same(spans(16)(*mirror((x, y, 2, shifts)), axis=(0, 2)), expected)


def test_an_accumulator_larger_than_was_declared_does_not_compile():
    x = cp.asarray(sample(3))
    with pytest.raises(CompileError, match="accumulator_exceeds_8_bytes"):
        spans(8)(x, x, 1, x)


@pytest.mark.broad
def test_more_axes_than_fit_in_a_kernels_arguments():
    inputs = [sample([2 if axis % 7 == k else 1 for axis in range(11)], seed=k) for k in range(7)]
    names = [f"x{k}" for k in range(7)]
    declared = ", ".join(f"T {name}" for name in names)
    kernel = Reduction("many", declared, "T z", " + ".join(names), "a + b", "z = a", "0", "T")
    axis = (0, 2, 4, 6, 8)
    same(kernel(*mirror(inputs), axis=axis), sum(inputs).sum(axis), 1e-4)
