"""What the factorizations' kernels share.

A factorization works on panels: runs of up to `WIDTH` columns. One launch factors a panel of every
matrix in the stack, and matmul carries the result to the other columns. A team of work items has
one matrix, and its members take the rows in turn. On a GPU a team is a group, unless the matrices
are tiny. Otherwise it is one item, which needs no barriers.
"""

from typing import Any

from ringway.array._base import dtypes
from ringway.array._base.ndarray import ndarray
from ringway.array._kernels.kernel import Built, Kernel

WIDTH = 32
_SMALL_TEAM, _LARGE_TEAM = 32, 256
_TINY = 6  # No side of a matrix that one item of a GPU has to itself is longer.
# The turns of loops that a member may take in a launch, roughly. A team keeps only one of a GPU's
# units busy, and Mesa's llvmpipe silently ends an item's loops after 65,535 turns.
_MOST_TURNS = 2**14

ARITHMETIC = """
#if COMPLEX
#define REAL(a) ((a).x)
#define IMAGINARY(a) ((a).y)
#define NUMBER(re, im) ((T)(re, im))
static inline bool vanishes(T a) { return a.x == 0 && a.y == 0; }
static inline R magnitude(T a) { return hypot(a.x, a.y); }
static inline R squared(T a) { return a.x * a.x + a.y * a.y; }
static inline T over(T a, T b) {  // Smith's method, which squares neither part.
    const bool wide = fabs(b.x) >= fabs(b.y);
    const T p = wide ? a : (T)(a.y, -a.x), q = wide ? b : (T)(b.y, -b.x);
    const R ratio = q.y / q.x;
    return (T)(p.x + p.y * ratio, p.y - p.x * ratio) / (q.x + q.y * ratio);
}
#else
#define REAL(a) (a)
#define IMAGINARY(a) ((R)0)
#define NUMBER(re, im) (re)
static inline bool vanishes(T a) { return a == 0; }
static inline R magnitude(T a) { return fabs(a); }
static inline R squared(T a) { return a * a; }
static inline T over(T a, T b) { return a / b; }
#endif
static inline R larger_part(T a) { return fmax(fabs(REAL(a)), fabs(IMAGINARY(a))); }
#define MOST_POWER (sizeof(R) == 4 ? 126 : 1022)  // Of two, whose reciprocal is normal too.
"""

_TEAMS = """
#if ALONE
#define TEAM 1
#define MEMBER 0L
#define MATRIX get_global_id(0)
#define SHARED
#define MEET()
#else
#define TEAM GROUP
#define MEMBER ((long)get_local_id(0))
#define MATRIX get_group_id(0)
#define SHARED local
#define MEET() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#endif
#define SHARE(i, from, to) for (long i = (from) + MEMBER; i < (to); i += TEAM)

static inline void subtract_multiple(
    global T* y, global const T* x, T factor, long from, long to
) {
    SHARE(i, from, to) y[i] -= times<T>(x[i], factor);
}

// The first place of a column's largest entry, by the sum of its parts. NaN counts as infinite.
static inline long place_of_largest(
    global const T* x, long from, long to, SHARED R* sizes, SHARED long* places
) {
    R largest = -1;
    long place = from;
    SHARE(i, from, to) {
        const R size = fabs(REAL(x[i])) + fabs(IMAGINARY(x[i]));
        if (!(size <= largest)) largest = size == size ? size : INFINITY, place = i;
    }
    sizes[MEMBER] = largest, places[MEMBER] = place;
    MEET();
    for (int gap = TEAM / 2; gap > 0; gap /= 2) {
        if (MEMBER < gap) {
            const R size = sizes[MEMBER + gap];
            const long other = places[MEMBER + gap];
            if (size > largest || (size == largest && other < place))
                sizes[MEMBER] = largest = size, places[MEMBER] = place = other;
        }
        MEET();
    }
    return places[0];
}
"""

_OPENING = """
#if ALONE
if (MATRIX >= count) return;
#endif
global T* const a = stack + MATRIX * rows * columns;
#define COLUMN(j) (a + (j) * rows)
"""


def arithmetic_of(dtype: dtypes.DType) -> dict[str, Any]:
    """The settings that `ARITHMETIC` needs."""
    return {"T": dtype, "R": dtypes.real_of(dtype), "COMPLEX": dtype.kind == "c"}


def middle(first: int, end: int, width: int) -> int:
    """Where to halve a run of columns, so that only its last panel can be narrow."""
    return first + -(-(end - first) // (2 * width)) * width


class PanelKernel:
    """The body works on `COLUMN(first)` to `COLUMN(end - 1)` of its team's matrix."""

    def __init__(self, name: str, parameters: str, body: str, preamble: str = "") -> None:
        self._kernel = Kernel(
            name,
            "raw T stack, int64 count, int64 rows, int64 columns, int64 first, int64 end, "
            + parameters,
            _OPENING + body,
            ARITHMETIC + _TEAMS + preamble,
        )

    def width(self, stack: ndarray) -> int:
        """The most columns in a panel. On a GPU a tall matrix has fewer, and matmul does more."""
        width, rows = WIDTH, stack.shape[1]
        if rows > WIDTH and not stack._context.serial:
            team = self._built(stack)[0].group
            while width > 1 and width * width * rows > _MOST_TURNS * team:
                width //= 2
        return width

    def __call__(self, stack: ndarray, first: int, end: int, *arguments: Any) -> None:
        built, alone = self._built(stack)
        groups = built.groups_for(len(stack)) if alone else len(stack)
        built.launch(groups, stack, *stack.shape, first, end, *arguments)

    def _built(self, stack: ndarray) -> tuple[Built, bool]:
        """With whether a team is one item."""
        here, side = stack._context, max(stack.shape[1:])
        alone = here.serial or side <= _TINY
        group = 1 if here.serial else _SMALL_TEAM if side <= 2 * WIDTH else _LARGE_TEAM
        built = self._kernel.on(here, group, ALONE=alone, WIDTH=WIDTH, **arithmetic_of(stack.dtype))
        return built, alone
