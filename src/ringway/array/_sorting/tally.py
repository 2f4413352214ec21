"""Count bin numbers, or add up their weights.

Updates of one shared table would queue for its busiest bins. So each core, or each group, fills a
table of its own, or else items take turns among many copies. Then the tables are added.
"""

import numpy as np

from ringway import array as cp
from ringway.array._base.ndarray import blank, ndarray
from ringway.array._kernels import copying
from ringway.array._kernels.kernel import Kernel
from ringway.array._kernels.map import Map
from ringway.array._math.arithmetic import add

LEAST_SHARE = 16384
MOST_LOCAL_BINS = 4096
_MOST_SHARED_BINS = 2**20

_SPREAD = Map(
    "spread_bins", "int64 x, int64 copies, int64 bins", "int64 z", "z = i % copies * bins + x;"
)
_ON_CPU = Kernel(
    "tally_runs",
    "raw int64 numbers, raw T weights, raw T tables, int64 n, int64 bins, int64 share",
    """
    global T* table = tables + get_global_id(0) * bins;
    for (long bin = 0; bin < bins; bin++) table[bin] = 0;
    const long first = get_global_id(0) * share, end = min(n, first + share);
    for (long k = first; k < end; k++) table[numbers[k]] += WEIGHTED ? weights[k] : one<T>();
    """,
)
_ON_GPU = Kernel(
    "tally_groups",
    "raw int64 numbers, raw int64 tables, int64 n, int64 bins",
    """
    local uint table[MOST_BINS];
    for (int bin = get_local_id(0); bin < bins; bin += GROUP) table[bin] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (long k = get_global_id(0); k < n; k += get_global_size(0)) atomic_inc(table + numbers[k]);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int bin = get_local_id(0); bin < bins; bin += GROUP)
        tables[get_group_id(0) * bins + bin] = table[bin];
    """,
)


def tally(numbers: ndarray, bins: int, weights: ndarray | None) -> ndarray:
    """Each number is below `bins`. Counts are int64, and weights are added in their own dtype."""
    here, n = numbers._context, numbers.size
    numbers, dtype = copying.dense(numbers, np.int64), np.dtype(np.int64)
    if weights is not None:
        weights, dtype = copying.dense(weights), weights.dtype
    most, units = max(1, n // max(bins, LEAST_SHARE)), here.abilities.compute_units
    local_bins = min(MOST_LOCAL_BINS, here.abilities.local_memory // 8)
    if here.serial:
        tables = blank(here, (min(most, units), bins), dtype)
        parts, addends = len(tables), numbers if weights is None else weights
        built = _ON_CPU.on(here, T=dtype, WEIGHTED=weights is not None)
        built.launch(parts, numbers, addends, tables, n, bins, -(-n // parts))
    elif weights is None and bins <= local_bins:
        tables = blank(here, (max(min(most, 8 * units), 1 + (n >> 31)), bins), dtype)
        _ON_GPU.on(here, 256, MOST_BINS=local_bins).launch(len(tables), numbers, tables, n, bins)
    else:
        copies = max(1, min(n // 4, _MOST_SHARED_BINS) // bins)
        narrow = weights is None and n < 2**31  # Every GPU adds these in one instruction.
        tables = cp.zeros((copies, bins), np.int32 if narrow else dtype, device=here)
        places = _SPREAD(numbers, copies, bins)
        add.at(tables.ravel(), places, 1 if weights is None else weights)
    return copying.dense(tables[0], dtype) if len(tables) == 1 else cp.sum(tables, axis=0)
