"""Find the elements that are not zero, and write where a mask is true.

Finding takes two passes. Each group counts in its own run of the array, and the counts size the
result. Then each group adds up the counts before its own, and writes its positions from there.
"""

from typing import Any

import numpy as np

from ringway.array._base import layout
from ringway.array._base.ndarray import blank, ndarray
from ringway.array._creation.transfer import asarray
from ringway.array._kernels import copying
from ringway.array._kernels.kernel import Kernel
from ringway.array._kernels.map import Map

_SHORTEST_RUN = 16384

# One kernel makes both passes, since a compilation costs more than a branch.
_FIND_SERIAL = Kernel(
    "nonzero",
    "raw uint8 mask, raw int64 counts, raw int64 found, int64 size, int64 run, int64 writes",
    """
    const long group = get_group_id(0), begin = group * run, end = min(begin + run, size);
    long count = 0;
    if (!writes) {
        for (long k = begin; k < end;) {
            uchar few = 0;  // Narrow counters fill a vector.
            for (const long stop = min(k + 128, end); k < stop; k++) few += mask[k] != 0;
            count += few;
        }
        counts[group] = count;
        return;
    }
    for (long k = 0; k < group; k++) count += counts[k];
    const long full = count + counts[group];
    // Every position is written, and the next overwrites it unless it counts.
    long k = begin;
    for (; count + 16 <= full && k + 16 <= end; k += 16) {
        const ulong2 words = as_ulong2(vload16(0, mask + k));
        if (!(words.x | words.y)) continue;
        #pragma unroll
        for (int j = 0; j < 16; j++) found[count] = k + j, count += mask[k + j] != 0;
    }
    for (; count < full && k < end; k++) found[count] = k, count += mask[k] != 0;
    """,
)
_FIND_PARALLEL = Kernel(
    "nonzero",
    _FIND_SERIAL.parameters,
    """
    local long sums[GROUP];
    const long group = get_group_id(0), begin = group * run, end = min(begin + run, size);
    const int item = get_local_id(0);
    long own = 0, count;
    if (writes) for (long k = item; k < group; k += GROUP) own += counts[k];
    else for (long k = begin + item; k < end; k += GROUP) own += mask[k] != 0;
    before(sums, own, &count);
    if (!writes && !item) counts[group] = count;
    for (long tile = begin; tile < (writes ? end : begin); tile += GROUP * EACH) {
        const long first = tile + item * EACH;
        uint bits = 0;
        for (int k = 0; k < EACH; k++) bits |= (uint)(first + k < end && mask[first + k]) << k;
        long total;
        long place = count + before(sums, popcount(bits), &total);
        for (int k = 0; k < EACH; k++) if (bits >> k & 1) found[place++] = first + k;
        count += total;
    }
    """,
    """
    #define EACH 8
    // The sum of `own` over the group's earlier items, and over all of them.
    // PoCL drops the stores of a function that is handed a local array and is not inlined.
    static inline __attribute__((always_inline))
    long before(local long* sums, long own, long* total) {
        const int item = get_local_id(0);
        long sum = own;
        for (int reach = 1; reach < GROUP; reach *= 2) {
            sums[item] = sum;
            barrier(CLK_LOCAL_MEM_FENCE);
            if (item >= reach) sum += sums[item - reach];
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        sums[item] = sum;
        barrier(CLK_LOCAL_MEM_FENCE);
        *total = sums[GROUP - 1];
        barrier(CLK_LOCAL_MEM_FENCE);
        return sum - own;
    }
    """,
)
_COORDINATE = Map(
    "coordinate",
    "int64 flat, int64 inner, int64 length",
    "int64 z",
    "z = inner == 1 ? flat : flat / inner; if (z >= length) z %= length;",
)
_WHERE = Map("assign_where", "bool mask, T x", "T z", "z = mask ? x : z;", updates=True)


def flatnonzero(a: Any) -> ndarray:
    """The positions in the flattened array of the elements that are not zero."""
    mask = copying.as_bits(copying.dense(asarray(a), np.bool_))
    here, size = mask._context, mask.size
    units = here.abilities.compute_units
    if here.serial:
        built, run = _FIND_SERIAL.on(here), max(_SHORTEST_RUN, size // (8 * units))
    else:
        built = _FIND_PARALLEL.on(here, 128)
        tile = 8 * built.group
        run = tile * max(1, -(-size // (tile * 1024)))
    groups = -(-size // run)
    counts = blank(here, (groups,), np.int64)
    built.launch(groups, mask, counts, counts, size, run, 0)
    found = blank(here, (int(counts.get().sum()),), np.int64)
    if found.size:
        built.launch(groups, mask, counts, found, size, run, 1)
    return found


def coordinates(flat: ndarray, shape: layout.Shape) -> ndarray:
    """Along a new first axis, the index on each axis of positions in C's order."""
    result = blank(flat._context, (len(shape), *flat.shape), np.int64)
    for axis, inner in enumerate(layout.dense_steps(shape)):
        _COORDINATE(flat, inner, shape[axis], result[axis])
    return result


def nonzero(a: Any) -> tuple[ndarray, ...]:
    """For each axis, the indices of the elements that are not zero."""
    a = asarray(a)
    if not a.ndim:
        raise ValueError("nonzero needs at least one dimension; use atleast_1d() first")
    flat = flatnonzero(a)
    return (flat,) if a.ndim == 1 else tuple(coordinates(flat, a.shape))


def argwhere(a: Any) -> ndarray:
    """A row of indices for each element that is not zero."""
    a = asarray(a)
    flat = flatnonzero(a)
    return flat.reshape(-1, 1) if a.ndim == 1 else coordinates(flat, a.shape).T


def assign_where(target: ndarray, source: Any, mask: ndarray) -> None:
    """As `copying.assign`, where a mask that broadcasts to the target is true."""
    bits = copying.as_bits(target)
    if not isinstance(source, ndarray):
        source = np.array(source, target.dtype).view(bits.dtype)[()]
    else:
        source = copying.as_bits(asarray(source, target.dtype))
    _WHERE(mask, source, bits)
