"""The CPU's sort: each core sorts whole runs, by radix or by rank, and then shares each merge."""

from ringway.array._base.context import Context
from ringway.array._base.dtypes import DType
from ringway.array._kernels.kernel import Kernel
from ringway.array._sorting import stages

LEAST_SHARE = 16384  # Below this, a second core costs more than it saves.
_MOST_RANKED = 128  # Beyond this, radix sort's tables cost less than comparing every pair.

_RUNS = """
#if WIDE
typedef long Key;
typedef long4 Keys;
#define LANES 4
#define LANE_NUMBERS (Keys)(0, 1, 2, 3)
#define load_keys vload4
#define store_keys vstore4
#else
typedef int Key;
typedef int8 Keys;
#define LANES 8
#define LANE_NUMBERS (Keys)(0, 1, 2, 3, 4, 5, 6, 7)
#define load_keys vload8
#define store_keys vstore8
#endif
/* Oclgrind miscounts where a comparison of vectors is itself added. */
#define ONE_IF(test) select((Keys)(0), (Keys)(1), test)

/* An element's place is the number that go before it. Counting them takes no branch. */
static inline void by_rank(
    global const B* source, global B* values, global long* order, bool indexed,
    int n, long first, B flip
) {
    Key keys[MOST_RANKED + LANES], ranks[MOST_RANKED];
    store_keys((Keys)(0), 0, keys + n);
    for (int k = 0; k < n; k++) keys[k] = (Key)(key_of(source[k], flip) - TOP);
    for (int k = 0; k < n; k += LANES) {
        const Keys own = load_keys(0, keys + k);
        Keys rank = k;
        int j = 0;
        for (; j < k; j++) rank -= ONE_IF(keys[j] > own);
        for (; j < min(n, k + LANES); j++) {
            const Keys earlier = (Key)(j - k) < LANE_NUMBERS;
            rank += ONE_IF(select(keys[j] < own, keys[j] <= own, earlier));
        }
        for (; j < n; j++) rank += ONE_IF(keys[j] < own);
        store_keys(rank, 0, ranks + k);
    }
    for (int k = 0; k < n; k++) values[ranks[k]] = source[k];
    if (indexed) for (int k = 0; k < n; k++) order[ranks[k]] = first + k;
}

/* One pass for each byte in which the keys differ, from the lowest. */
static inline void by_radix(
    global const B* source, global B* values, global long* order, bool indexed,
    global B* spare_values, global long* spare_order, uint n, long first, B flip
) {
    uint counts[sizeof(B)][256];
    for (int byte = 0; byte < sizeof(B); byte++)
        for (int digit = 0; digit < 256; digit++) counts[byte][digit] = 0;
    B last = 0;
    bool disordered = false;
    for (uint k = 0; k < n; k++) {
        const B key = key_of(source[k], flip);
        disordered |= key < last;
        last = key;
        #pragma unroll
        for (int byte = 0; byte < sizeof(B); byte++) counts[byte][(uchar)(key >> 8 * byte)]++;
    }
    if (!disordered) {
        for (uint k = 0; k < n; k++) values[k] = source[k];
        if (indexed) for (uint k = 0; k < n; k++) order[k] = first + k;
        return;
    }
    int passes = 0;
    for (int byte = 0; byte < sizeof(B); byte++)
        passes += counts[byte][(uchar)(last >> 8 * byte)] < n;

    global const B* from = source;
    global const long* from_order = order;
    for (int byte = 0; byte < sizeof(B); byte++) {
        uint* next = counts[byte];
        if (next[(uchar)(last >> 8 * byte)] == n) continue;
        for (uint digit = 0, sum = 0; digit < 256; digit++) {
            const uint count = next[digit];
            next[digit] = sum;
            sum += count;
        }
        global B* to = passes & 1 ? values : spare_values;  /* So the last pass fills `values`. */
        global long* to_order = passes-- & 1 ? order : spare_order;
        if (indexed) for (uint k = 0; k < n; k++) {
            const B x = from[k];
            const uint place = next[(uchar)(key_of(x, flip) >> 8 * byte)]++;
            to[place] = x;
            to_order[place] = from == source ? first + k : from_order[k];
        } else for (uint k = 0; k < n; k++) {
            const B x = from[k];
            to[next[(uchar)(key_of(x, flip) >> 8 * byte)]++] = x;
        }
        from = to;
        from_order = to_order;
    }
}
"""

_SORT_RUNS = Kernel(
    "sort_runs",
    stages.SORTING,
    """
    const long pieces = (length + run - 1) / run, start = get_global_id(0) * share;
    long row = start / pieces, first = start % pieces * run;
    const long own = row * length + first;  /* One piece of the spares, which stays in cache. */
    for (long left = share; left && row < rows; left--) {
        const long at = row * length + first, n = min(run, length - first);
        if (n <= MOST_RANKED)
            by_rank(source + at, values + at, order + at * indexed, indexed, n, first, flip);
        else by_radix(
            source + at, values + at, order + at * indexed, indexed,
            spare_values + own, spare_order + own * indexed, n, first, flip
        );
        first += run;
        if (first >= length) first = 0, row++;
    }
    """,
    stages.SOURCE + _RUNS,
)

_MERGE = Kernel(
    "merge_runs",
    stages.MERGING,
    """
    const long pieces = (length + share - 1) / share;
    const long row = get_global_id(0) / pieces * length, first = get_global_id(0) % pieces * share;
    const long pair = first - first % (2 * run), end = row + min(first + share, length);
    const long start = row + pair, middle = row + min(pair + run, length);
    const long stop = row + min(pair + 2 * run, length);
    long left = start + from_left(
        source + start, middle - start, source + middle, stop - middle, first - pair, flip
    );
    long k = row + first, right = middle + k - left;
    while (k < end && left < middle && right < stop) {
        for (long safe = min(end - k, min(middle - left, stop - right)); safe; safe--, k++) {
            const long turn = key_of(source[right], flip) < key_of(source[left], flip);
            const long chosen = left + ((right - left) & -turn);  /* A branch would be guessed. */
            values[k] = source[chosen];
            if (indexed) order[k] = source_order[chosen];
            right += turn;
            left += 1 - turn;
        }
    }
    for (long rest = left < middle ? left : right; k < end; k++, rest++) {
        values[k] = source[rest];
        if (indexed) order[k] = source_order[rest];
    }
    """,
    stages.SOURCE,
)


def plan(here: Context, dtype: DType, rows: int, length: int) -> stages.Plan:
    """A row is cut only to give each core a run, or to keep a run's counts within 32 bits."""
    units, settings = here.abilities.compute_units, stages.settings(dtype)
    pieces = max(1, min(-(-units // rows), length // LEAST_SHARE), -(-length // 2**31))
    run = -(-length // pieces)
    pieces = -(-length // run)
    # Runs of one row differ in length, so they cannot share a piece of the spares.
    share = 1 if pieces > 1 else max(-(-LEAST_SHARE // run), rows // (8 * units))
    runs = _SORT_RUNS.on(here, MOST_RANKED=_MOST_RANKED, WIDE=dtype.itemsize == 8, **settings)
    merge = _MERGE.on(here, **settings) if pieces > 1 else None
    return stages.Plan(
        runs, -(-rows * pieces // share), run, share, merge, spares=run > _MOST_RANKED
    )
