"""Cosine and sine transforms.

Each is `y[k] = 2 Σ x[j] cos(π (j + a)(k + b) / period)`, or that with a sine. So it is the real
part of a DFT of twice the period, with a phase on each point before and after.
"""

import math
from typing import Any, NamedTuple

from ringway.array._base import dtypes
from ringway.array._base.ndarray import ndarray
from ringway.array._kernels import copying
from ringway.array.fft import _axes
from ringway.array.fft._plans import Form, Weights, transform


class _Type(NamedTuple):
    a: float
    b: float
    extra: int = 0  # The period, less the number of points.
    inputs: tuple[int, ...] = ()  # Ends that count half.
    outputs: tuple[int, ...] = ()  # The same for the transpose.


_TYPES = {
    ("cos", 1): _Type(0, 0, -1, (0, -1), (0, -1)),
    ("cos", 2): _Type(0.5, 0, outputs=(0,)),
    ("cos", 3): _Type(0, 0.5, inputs=(0,)),
    ("cos", 4): _Type(0.5, 0.5),
    ("sin", 1): _Type(1, 1, 1),
    ("sin", 2): _Type(0.5, 1, outputs=(-1,)),
    ("sin", 3): _Type(1, 0.5, inputs=(-1,)),
    ("sin", 4): _Type(0.5, 0.5),
}


def trigonometric(
    wave: str,
    inverse: bool,
    x: Any,
    type: int,
    s: Any,
    axes: Any,
    norm: str | None,
    orthogonalize: bool | None,
) -> ndarray:
    if (wave, type) not in _TYPES:
        raise ValueError(f"type must be 1, 2, 3 or 4, not {type!r}")
    row = _TYPES[wave, 5 - type if inverse and type in (2, 3) else type]
    x = _axes.floats(x)
    steps, dtype = _axes.lengths(x, s, axes, unique=True), x.dtype
    if not steps:
        return x.copy()
    if dtype.kind == "c":  # The two parts are transformed apart, along an axis of their own.
        x = copying.dense(x).reshape(*x.shape, 1).view(dtypes.real_of(dtype))
    orthogonal = norm == "ortho" if orthogonalize is None else bool(orthogonalize)
    for axis, n in steps:
        if not (period := n + row.extra):
            raise ValueError("a cosine transform of type 1 needs at least 2 points, not 1")
        gain = math.sqrt(0.5) if orthogonal else 0.5
        before = Weights(tuple(end % n for end in row.inputs), gain, row.b, 0, period)
        offset = row.a * row.b - (period / 2 if wave == "sin" else 0)
        after = Weights(
            tuple(end % n for end in row.outputs * orthogonal), gain, row.a, offset, period
        )
        form = Form(2 * period, min(n, x.shape[axis]), n, False, before, after)
        x = transform(x, axis, form, 2 * _axes.scale_of(norm, 2 * period, inverse), real_out=True)
    return x.view(dtype)[..., 0] if dtype.kind == "c" else x
