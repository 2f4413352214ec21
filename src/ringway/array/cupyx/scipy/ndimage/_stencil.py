"""The two kernels of every filter.

The first copies the image with its borders, in the type that the filter computes in. The second
then finds each neighbour at a fixed offset, with no test for an edge.

Both walk rows. A row is the last axis that is filtered, with all the axes after it, so that an
image with its channels last has long rows too.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ringway import array as cp
from ringway.array._base.context import Context
from ringway.array._base.dtypes import DType
from ringway.array._base.layout import Shape
from ringway.array._base.ndarray import blank, ndarray
from ringway.array._kernels import copying, spelling
from ringway.array._kernels.kernel import Built, Kernel

MODES = {
    "reflect": 0,
    "grid-mirror": 0,
    "mirror": 1,
    "wrap": 2,
    "grid-wrap": 2,
    "nearest": 3,
    "constant": 4,
    "grid-constant": 4,
}
_LANES = 16

# `wide` neighbouring items share `run` elements of a row. The first `depth` axes number the rows.
_ROWS = "int64 rows, int64 width, int64 wide, int64 run, int64 depth, raw int64 table"
_FIND_ROW = """
global const long *lengths = table, *padded = lengths + depth + 1, *before = padded + depth + 1;
const long unit = get_global_id(0) / wide, runs = (width + run - 1) / run, row = unit / runs;
const long start = (unit - row * runs) * run, end = row < rows ? min(start + run, width) : 0;
const long lane = get_global_id(0) & wide - 1;
"""

# With KEYS, a float becomes an integer that sorts as it does, with NaN last.
_KEYS = """
#define PASTED(a, b) a##b
#define JOINED(a, b) PASTED(a, b)
#if KEYS
#define MOST ((T)(~0ul >> 65 - 8 * sizeof(T)))
#define FLIPPED(bits) ((bits) < 0 ? (bits) ^ MOST : (bits))
#define ENCODED(v) (isnan(v) ? MOST : FLIPPED(JOINED(as_, T_NAME)(v)))
#define DECODED(v) JOINED(as_, F_NAME)(FLIPPED(v))
#else
#define ENCODED(v) (v)
#define DECODED(v) (v)
#endif
"""

_PAD = Kernel(
    "filter_pad",
    f"raw X x, raw T z, F cval, int64 mode, int64 inner, {_ROWS}",
    _FIND_ROW
    + """
long from = 0, step = lengths[depth] * inner, rest = row;
const long shift = before[depth] * inner, inside = step;
bool outside = false;
for (int axis = depth - 1; axis >= 0; rest /= padded[axis], step *= lengths[axis], axis--) {
    const long k = source(rest % padded[axis] - before[axis], lengths[axis], mode);
    outside |= k < 0;
    from += k * step;
}
#define TAKEN(at) cast<F, X>(load<X>(x, from + (at)))
if (!outside && start >= shift && end <= shift + inside) {
    for (long at = start + lane; at < end; at += GROUP == 1 ? 1 : wide)
        z[row * width + at] = ENCODED(TAKEN(at - shift));
    return;
}
for (long at = start + lane; at < end; at += wide) {
    F v = cval;
    if (!outside && at >= shift && at < shift + inside) v = TAKEN(at - shift);
    else if (!outside) {
        const long k = source(at / inner - before[depth], lengths[depth], mode);
        if (k >= 0) v = TAKEN(k * inner + at % inner);
    }
    z[row * width + at] = ENCODED(v);
}""",
    _KEYS
    + """
// The index that stands for k, or -1 for the constant.
static inline long source(long k, long n, long mode) {
    if (k >= 0 && k < n) return k;
    if (mode == 4) return -1;
    if (mode == 3 || n == 1) return k < 0 ? 0 : n - 1;
    const long period = mode == 2 ? n : 2 * (n - mode), turn = (k % period + period) % period;
    return turn < n ? turn : period - 1 + mode - turn;
}""",
)

_VECTORS = """
#if LANES == 1
#define ACROSS(name) name
#define AT(offset) here[offset]
#else
#define ACROSS(name) JOINED(name, LANES)
#define AT(offset) ACROSS(vload)(0, here + (offset))
#endif
typedef ACROSS(T_NAME) V;
#define TAP(t) AT(taps[2 * (t)])
#define WEIGHT(t) weights[taps[2 * (t) + 1]]
"""


def _stencil(name: str, parameters: str, body: str) -> Kernel:
    """`body` sets `v` from `TAP(t)` and `WEIGHT(t)`, for t below `count`."""
    return Kernel(
        f"filter_{name}",
        f"raw T x, raw Z z, int64 count, int64 pitch, {parameters}, {_ROWS}",
        f"""{_FIND_ROW}global const long* const taps = before + depth + 1;
long from = 0, step = pitch, rest = row;
for (int axis = depth - 1; axis >= 0; rest /= lengths[axis], step *= padded[axis], axis--)
    from += rest % lengths[axis] * step;
for (long at = start + lane * LANES; at < end; at += wide * LANES) {{
    global const T* const here = x + from + at;
    V v;
    {body}
#define PUT(k, value) store<Z>(z, row * width + at + (k), cast<Z, F>(DECODED(value)))
#if LANES == 1
    PUT(0, v);
#else
    T each[LANES];
    ACROSS(vstore)(v, 0, each);
    if (at + LANES <= end) {{
        #pragma unroll
        for (int k = 0; k < LANES; k++) PUT(k, each[k]);
    }} else for (int k = 0; k < end - at; k++) PUT(k, each[k]);
#endif
}}""",
        _KEYS + _VECTORS,
    )


# Terms are added in SciPy's order, since the last bit decides what an integer is truncated to. With
# a `symmetry` of 1 or -1, opposite taps share a weight. With `sparse`, a weight of 0 hides NaN.
SUM = _stencil(
    "sum",
    "raw T weights, int64 symmetry, int64 sparse, T divisor",
    """if (symmetry) {
        v = TAP(count / 2) * WEIGHT(count / 2);
        const T sign = symmetry;
        for (int t = 0; t < count / 2; t++) v += (TAP(t) + sign * TAP(count - 1 - t)) * WEIGHT(t);
    } else {
        v = 0;
        for (int t = 0; t < count; t++) if (!sparse || WEIGHT(t) != 0) v += TAP(t) * WEIGHT(t);
    }
    if (divisor != 1) {  // A GPU's division may fall just short of a whole number.
        const V mean = v / divisor, nearest = rint(mean);
        v = nearest * divisor == v ? nearest : mean;
    }""",
)
EXTREME = _stencil(
    "extreme",
    "raw T weights, int64 weighted, int64 largest",
    """#define RAISED(t) (!weighted ? TAP(t) : largest ? TAP(t) + WEIGHT(t) : TAP(t) - WEIGHT(t))
    v = RAISED(0);
    for (int t = 1; t < count; t++) {
        const V next = RAISED(t);
        v = (largest ? next > v : next < v) | (next != next) ? next : v;
    }""",
)
# The largest integer that at most `rank` taps are below, one bit at a time. It needs no sorting.
RANK = _stencil(
    "rank",
    "int64 rank",
    """#define CONVERTED(name) ACROSS(JOINED(convert_, name))
    const T top = (T)(1ul << 8 * sizeof(T) - 1);
    v = (V)(top < 0 ? top : (T)0);
    for (int bit = 8 * sizeof(T) - 1; bit >= 0; bit--) {
        const V trial = v ^ (T)(1ul << bit);
        ACROSS(int) below = 0;
        for (int t = 0; t < count; t++) below += CONVERTED(int)(TAP(t) < trial) & 1;
        v ^= (v ^ trial) & CONVERTED(T_NAME)(-((below <= (int)rank) & 1));
    }""",
)


class Window(NamedTuple):
    """A box around each element. `taps` are the places in it that count, in C's order."""

    shape: Shape
    before: Shape  # How far it reaches back, along each axis.
    taps: Any
    flipped: bool = False  # Whether its weights are read from their end.


class Border(NamedTuple):
    mode: int
    cval: Any


def apply(
    kernel: Kernel,
    x: ndarray,
    window: Window,
    border: Border,
    computed: DType,
    dtype: DType,
    *arguments: Any,
) -> ndarray:
    """A new array of `dtype`. `arguments` are the kernel's own."""
    here, z = x._context, blank(x._context, x.shape, dtype)
    if not z.size:
        return z
    lengths, sizes, before, inner = _simplified(x.shape, window)
    padded = [length + size - 1 for length, size in zip(lengths, sizes, strict=True)]
    keys = kernel is RANK and computed.kind == "f"
    held = np.dtype(f"i{computed.itemsize}") if keys else computed
    types = {"T": held, "F": computed, "KEYS": keys}
    types |= {"T_NAME": spelling.value(held), "F_NAME": spelling.value(computed)}
    offsets = np.ravel_multi_index(np.unravel_index(window.taps, sizes), padded) * inner
    places = math.prod(sizes) - 1 - window.taps if window.flipped else window.taps
    table = np.concatenate([lengths + padded + before, np.stack([offsets, places], 1).ravel()])
    group, axes = 1 if here.serial else 256, (len(lengths) - 1, cp.asarray(table, device=here))

    whole = blank(here, (math.prod(padded) * inner + _LANES,), held)  # A last vector may overhang.
    built = _PAD.on(here, group, X=x.dtype, **types)
    groups, rows = _rows(here, built, padded, inner, 1)
    built.launch(groups, copying.dense(x), whole, border.cval, border.mode, inner, *rows, *axes)

    built = kernel.on(here, group, Z=dtype, LANES=_LANES if here.serial else 1, **types)
    groups, rows = _rows(here, built, lengths, inner, len(window.taps))
    built.launch(groups, whole, z, len(window.taps), padded[-1] * inner, *arguments, *rows, *axes)
    return z


def _simplified(shape: Shape, window: Window) -> tuple[list[int], list[int], list[int], int]:
    """Lengths, sizes and reaches with unfiltered neighbours joined, and the elements after them."""
    lengths, sizes, before = [1], [1], [0]
    for length, size, reach in zip(shape, window.shape, window.before, strict=True):
        if size == sizes[-1] == 1:
            lengths[-1] *= length
        else:
            lengths, sizes, before = [*lengths, length], [*sizes, size], [*before, reach]
    inner = lengths.pop() if sizes[-1] == 1 and len(lengths) > 1 else 1
    return lengths, sizes[: len(lengths)], before[: len(lengths)], inner


def _rows(
    here: Context, built: Built, lengths: Sequence[int], inner: int, taps: int
) -> tuple[int, Shape]:
    rows, width = math.prod(lengths[:-1]), lengths[-1] * inner
    wide = min(built.group, 1 << (width - 1).bit_length())
    # Where there are few taps, an item takes several elements, to repay finding its row.
    run = 4096 if here.serial else wide * (4 if taps < 32 else 1)
    return built.groups_for(rows * -(-width // run) * wide), (rows, width, wide, run)
