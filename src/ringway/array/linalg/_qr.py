"""QR by Householder's reflections, with LAPACK's signs.

Column `j` gives a reflector `v`, which is zero above a one in row `j`, and a weight `tau`. The
reflections `I - tau v v*` of a panel multiply to `I - V W V*`, for an upper triangle `W` with the
weights on its diagonal. In that form matmul applies them.
"""

from typing import Any, NamedTuple

from ringway import array as cp
from ringway.array._base.dtypes import DType
from ringway.array._base.ndarray import blank, ndarray
from ringway.array._products.gemm import gemm
from ringway.array.linalg import _matrices as matrices
from ringway.array.linalg import _panels

_MODES = ("reduced", "complete", "r", "raw")
_BAND = 1024  # The fewest rows in a band of a tall matrix.

# `split` members share each inner product of the new reflector with a column of the panel. Those
# with the columns still to come reflect them, and those with earlier reflectors extend W.
_PANEL = _panels.PanelKernel(
    "qr_panel",
    "raw T all_reflectors, raw T all_weights",
    """
    SHARED R sizes[TEAM];
    SHARED long places[TEAM];
    SHARED T parts[TEAM > WIDTH ? TEAM : WIDTH];
    const long steps = min(rows, columns), width = end - first;
    const int split = ALONE ? 1 : max(1, TEAM / (int)width);
    global T* const reflectors = all_reflectors + (MATRIX * steps + first) * rows;
    const long height = min(steps, (long)WIDTH);
    global T* const weights = all_weights + (MATRIX * steps + first) * height;
    for (long k = 0; k < width; k++) {
        const long j = first + k;
        global T* const column = COLUMN(j);
        global T* const v = reflectors + k * rows;

        // The length is taken in units of the largest entry, so that no square is out of range.
        const long place = place_of_largest(column, j + 1, rows, sizes, places);
        const T below = place < rows ? column[place] : zero<T>();
        const int power = ilogb(fmax(larger_part(below), larger_part(column[j])));
        const R scale = ldexp((R)1, -clamp(power, -MOST_POWER, MOST_POWER));
        const T head = column[j] * scale;
        sizes[MEMBER] = REAL(inner(column, column, scale, j + 1 + MEMBER, rows, TEAM));
        MEET();
        for (int gap = TEAM / 2; gap > 0; gap /= 2) {
            if (MEMBER < gap) sizes[MEMBER] += sizes[MEMBER + gap];
            MEET();
        }
        const bool settled = vanishes(below) && IMAGINARY(head) == 0;
        const R length = sqrt(sizes[0] + squared(head));
        const R beta = -copysign(length, REAL(head));
        const T tau = settled ? zero<T>() : (NUMBER(beta, 0) - head) / beta;
        const T factor = settled ? zero<T>() : over(one<T>(), head - NUMBER(beta, 0));
        SHARE(i, 0, j + 1) v[i] = i == j ? one<T>() : zero<T>();
        SHARE(i, j + 1, rows) v[i] = times<T>(column[i] * scale, factor), column[i] = zero<T>();
        if (MEMBER == 0 && !settled) column[j] = NUMBER(beta / scale, 0);
        MEET();

        SHARE(p, 0, width * split) {
            const int c = (int)p / split;
            global const T* const other = c > k ? COLUMN(first + c) : reflectors + c * rows;
            parts[p] = inner(v, other, 1, j + (int)p % split, rows, split);
        }
        MEET();
        SHARE(c, 0, width) for (int p = 1; p < split; p++) parts[c * split] += parts[c * split + p];
        MEET();
        if (!settled) for (long c = k + 1; c < width; c++) {
            const T multiple = times<T>(conjugate<T>(tau), parts[c * split]);
            subtract_multiple(COLUMN(first + c), v, multiple, j, rows);
        }
        SHARE(r, 0, width) {
            T sum = zero<T>();
            for (long c = r; c < k; c++)
                sum -= times<T>(weights[c * height + r], conjugate<T>(parts[c * split]));
            weights[k * height + r] = r == k ? tau : times<T>(tau, sum);
        }
        MEET();
    }
    """,
    """
    #define SUMS (ALONE ? 16 : 1)  // Separate sums round less, and fill a CPU's vectors.
    static inline T inner(
        global const T* x, global const T* y, R scale, long i, long to, long step
    ) {
        T sum = zero<T>();
        if (SUMS > 1 && to - i >= SUMS) {
            T sums[SUMS];
            for (int l = 0; l < SUMS; l++) sums[l] = zero<T>();
            for (; i + SUMS <= to; i += SUMS) for (int l = 0; l < SUMS; l++)
                sums[l] += times<T>(conjugate<T>(x[i + l] * scale), y[i + l] * scale);
            for (int l = 0; l < SUMS; l++) sum += sums[l];
        }
        for (; i < to; i += step) sum += times<T>(conjugate<T>(x[i] * scale), y[i] * scale);
        return sum;
    }
    """,
)


class QRResult(NamedTuple):
    Q: ndarray
    R: ndarray


class _Panel(NamedTuple):
    first: int
    reflectors: ndarray  # V, from row `first` down.
    weights: ndarray  # W.

    def reflect(self, target: ndarray, *, backwards: bool) -> None:
        if target.size:
            weights = matrices.adjoint(self.weights) if backwards else self.weights
            along = cp.matmul(matrices.adjoint(self.reflectors), target)
            matrices.subtract_product(target, self.reflectors, cp.matmul(weights, along))


def _factor(stack: ndarray) -> tuple[ndarray, list[_Panel]]:
    """Overwrite a stack in columns with R. Gives all the reflectors, and the panels."""
    here, (count, rows, columns) = stack._context, stack.shape
    steps, panels = min(rows, columns), []
    reflectors = matrices.blank_columns(here, (count, rows, steps), stack.dtype)
    weights = matrices.blank_columns(here, (count, min(steps, _panels.WIDTH), steps), stack.dtype)
    width = _PANEL.width(stack)
    for first in range(0, steps, width):
        end = min(first + width, steps)
        _PANEL(stack, first, end, reflectors, weights)
        own = reflectors[:, first:, first:end], weights[:, : end - first, first:end]
        panels.append(_Panel(first, *own))
        panels[-1].reflect(stack[:, first:, end:], backwards=True)
    return reflectors, panels


def _explicit(a: ndarray, dtype: DType, mode: str) -> tuple[ndarray | None, ndarray]:
    """Q, unless the mode is "r", and R."""
    outer, (rows, columns) = a.shape[:-2], a.shape[-2:]
    height = max(_BAND, 4 * columns)
    if mode != "complete" and rows >= columns + 2 * height:
        return _by_bands(a, dtype, mode, height)
    stack = matrices.in_columns(a, dtype)
    _, panels = _factor(stack)
    kept = rows if mode == "complete" else min(rows, columns)
    r = matrices.unstacked(stack[:, :kept], outer)
    if mode == "r":
        return None, r
    q = matrices.identities(a._context, (len(stack), rows, kept), dtype)
    for panel in reversed(panels):
        panel.reflect(q[:, panel.first :, panel.first :], backwards=False)
    return matrices.unstacked(q, outer), r


def _by_bands(a: ndarray, dtype: DType, mode: str, height: int) -> tuple[ndarray | None, ndarray]:
    """Share a tall matrix among many teams: factor bands of rows, then their R's put together.

    The rows of the diagonal are in no band, so the signs are those of the plain algorithm.
    """
    outer, (rows, columns) = a.shape[:-2], a.shape[-2:]
    count = (rows - columns) // height
    top = rows - count * height
    bands, triangles = _explicit(
        a[..., top:, :].reshape(*outer, count, height, columns), dtype, mode
    )
    shorter = [a[..., :top, :], triangles.reshape(*outer, count * columns, columns)]
    inner, r = _explicit(cp.concatenate(shorter, axis=-2, dtype=dtype), dtype, mode)
    if bands is None or inner is None:
        return None, r
    q = blank(a._context, a.shape, dtype)
    q[..., :top, :] = inner[..., :top, :]
    gemm(
        bands,
        inner[..., top:, :].reshape(triangles.shape),
        q[..., top:, :].reshape(bands.shape, copy=False),
    )
    return q, r


def _raw(a: ndarray, dtype: DType) -> tuple[ndarray, ndarray]:
    stack, outer = matrices.in_columns(a, dtype), a.shape[:-2]
    reflectors, panels = _factor(stack)
    stack[..., : reflectors.shape[-1]] += cp.tril(reflectors, -1)
    triangles = [stack[:, :0, :0], *(panel.weights for panel in panels)]
    tau = cp.concatenate([weights.diagonal(0, 1, 2) for weights in triangles], axis=1)
    return matrices.unstacked(matrices.transposed(stack), outer), matrices.unstacked(tau, outer)


def qr(a: ndarray, mode: str = "reduced") -> Any:
    """`Q` with orthonormal columns and an upper triangular `R`, such that `a == Q @ R`.

    "complete" makes `Q` square, "r" gives `R` alone, and "raw" gives LAPACK's `(h, tau)`.
    """
    if mode not in _MODES:
        raise ValueError(f"qr's mode must be one of {', '.join(map(repr, _MODES))}, not {mode!r}")
    matrices.require_matrices("qr", a)
    dtype = matrices.working_dtype("qr", a)
    if mode == "raw":
        return _raw(a, dtype)
    q, r = _explicit(a, dtype, mode)
    return r if q is None else QRResult(q, r)
