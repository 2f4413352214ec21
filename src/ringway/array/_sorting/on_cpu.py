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

/* Keys are worked out a block at a time, in a loop that the compiler can vectorise. */
#define BLOCK 256
#define EACH_BLOCK for (uint start = 0, m; (m = min(n - start, (uint)BLOCK)); start += m)

/* One pass for each byte in which the keys differ, from the lowest. */
static inline void by_radix(
    global const B* source, global B* values, global long* order, bool indexed,
    global B* spare_values, global long* spare_order, uint n, long first, B flip
) {
    uint counts[sizeof(B)][256];
    for (int byte = 0; byte < sizeof(B); byte++)
        for (int digit = 0; digit < 256; digit++) counts[byte][digit] = 0;
    B keys[BLOCK + 1], last = 0, disordered = 0;
    EACH_BLOCK {
        keys[0] = last;
        for (long k = 0; k < m; k++) keys[k + 1] = key_of(source[start + k], flip);
        for (long k = 0; k < m; k++) disordered |= keys[k + 1] < keys[k];
        last = keys[m];
        for (long k = 1; k <= m; k++) {
            const B key = keys[k];
            #pragma unroll
            for (int byte = 0; byte < sizeof(B); byte++) counts[byte][(uchar)(key >> 8 * byte)]++;
        }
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
        EACH_BLOCK {
            global const B* block = from + start;
            for (long k = 0; k < m; k++) keys[k] = key_of(block[k], flip) >> 8 * byte & 255;
            if (indexed) for (long k = 0; k < m; k++) {
                const uint place = next[keys[k]]++;
                to[place] = block[k];
                to_order[place] = from == source ? first + start + k : from_order[start + k];
            } else {
                #pragma unroll 4
                for (long k = 0; k < m; k++) to[next[keys[k]]++] = block[k];
            }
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
    while (k < end) {
        const long most = min(end - k, 64L);
        const long lefts = min(most, middle - left), rights = min(most, stop - right);
        #define BEFORE(r, l) (key_of(source[r], flip) < key_of(source[l], flip))
        #define COPY(from, count) { \\
            for (long j = 0; j < count; j++) values[k + j] = source[from + j]; \\
            if (indexed) for (long j = 0; j < count; j++) order[k + j] = source_order[from + j]; \\
            k += count, from += count; \\
        }
        if (!rights || (lefts && !BEFORE(right, left + lefts - 1))) COPY(left, lefts)
        else if (!lefts || BEFORE(right + rights - 1, left)) COPY(right, rights)
        else {
            const long safe = min(lefts, rights);
            B left_keys[64], right_keys[64];
            for (long j = 0; j < safe; j++) {
                left_keys[j] = key_of(source[left + j], flip);
                right_keys[j] = key_of(source[right + j], flip);
            }
            long l = 0, r = 0;
            for (; l < safe && r < safe; k++) {
                const long turn = right_keys[r] < left_keys[l];  /* A branch would be guessed. */
                const long chosen = left + l + ((right + r - left - l) & -turn);
                values[k] = source[chosen];
                if (indexed) order[k] = source_order[chosen];
                r += turn, l += 1 - turn;
            }
            left += l, right += r;
        }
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
