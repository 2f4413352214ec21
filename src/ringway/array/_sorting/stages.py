"""The two stages of a stable sort of rows: sort runs, then merge them in pairs until one is left.

Kernels move the elements' own bits, and work out an unsigned key wherever they need one. So zeros
of either sign tie, and so do all NaNs, yet each comes out as it went in.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ringway.array._base.dtypes import DType
from ringway.array._base.ndarray import blank, ndarray
from ringway.array._kernels.kernel import Built

_COMMON = (
    "raw B source, raw B values, raw int64 order, "
    "int64 indexed, int64 flip, int64 rows, int64 length, int64 run, int64 share"
)
SORTING: str = f"raw B spare_values, raw int64 spare_order, {_COMMON}"
MERGING: str = f"raw int64 source_order, {_COMMON}"

# `flip` is -1 to reverse the order, and its top bit is toggled for signed integers.
SOURCE = """
#define TOP ((B)1 << (8 * sizeof(B) - 1))
static inline B key_of(B x, B flip) {
#if INFINITE
    const B size = x & (TOP - 1), minus = -(x >> (8 * sizeof(B) - 1));
    return (B)((TOP + ((size ^ minus) - minus)) ^ flip) | (B)-(B)(size > INFINITE);
#else
    return x ^ flip;
#endif
}

/* How many of the first `taken` elements of the merge of two runs come from the left one. */
static inline long from_left(
    global const B* left, long lefts, global const B* right, long rights, long taken, B flip
) {
    long low = max(0L, taken - rights), high = min(taken, lefts);
    while (low < high) {
        const long middle = (low + high) >> 1;
        if (key_of(left[middle], flip) <= key_of(right[taken - 1 - middle], flip)) low = middle + 1;
        else high = middle;
    }
    return low;
}
"""


@functools.cache
def settings(dtype: DType) -> dict[str, Any]:
    """What `SOURCE` needs: the unsigned dtype `B`, and the bits of infinity if there is one."""
    bits = np.dtype(f"u{dtype.itemsize}")
    infinite = int(np.array(np.inf, dtype).view(bits)) if dtype.kind == "f" else 0
    return {"B": bits, "INFINITE": infinite}


class Plan(NamedTuple):
    sort: Built
    groups: int
    run: int  # The length of a sorted run. It is also what each group makes of a merge.
    share: int  # Runs for each group.
    merge: Built | None
    spares: bool  # Whether `sort` needs room to work in.

    def apply(self, a: ndarray, indexed: bool, descending: bool) -> tuple[ndarray, ndarray]:
        """The sorted rows of a dense array, and with `indexed`, where each element came from."""

        def room() -> tuple[ndarray, ndarray]:
            values = blank(a._context, a.shape, a.dtype)
            return values, blank(a._context, a.shape, np.int64) if indexed else values

        length, run = a.shape[-1], self.run
        sign = -(1 << (8 * a.itemsize - 1)) if a.dtype.kind == "i" else 0
        rows = a.size // length
        common = (int(indexed), ~sign if descending else sign, rows, length)
        done = room()
        spare = room() if self.spares or self.merge else done
        self.sort.launch(self.groups, *spare, a, *done, *common, run, self.share)
        while self.merge and run < length:
            groups = rows * -(-length // self.run)
            self.merge.launch(groups, done[1], done[0], *spare, *common, run, self.run)
            done, spare, run = spare, done, 2 * run
        return done
