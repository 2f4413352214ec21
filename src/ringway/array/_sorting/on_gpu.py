"""The GPU's sort: each group sorts a tile in local memory, then makes one tile of each merge."""

from ringway.array._base.context import Context
from ringway.array._base.dtypes import DType
from ringway.array._kernels.kernel import Kernel
from ringway.array._sorting import stages

GROUP = 256
EACH = 4  # Elements of a tile for each item.

_SHARED = """
#define FOR_OWN for (int e = 0, k = get_local_id(0); e < EACH; e++, k += GROUP) if (k < count)

/* The first place between `low` and `high` whose key goes after this one. */
static inline __attribute__((always_inline))
int place_among(local const B* tile, int low, int high, B key, bool after_ties) {
    while (low < high) {
        const int middle = (low + high) >> 1;
        const B other = tile[middle];
        if (after_ties ? other <= key : other < key) low = middle + 1;
        else high = middle;
    }
    return low;
}
"""

# A tile holds `share` whole rows, or one run of a longer row. An element keeps its key in a
# register, and follows its own place as sorted stretches of 1, 2, 4... are merged.
_SORT_TILES = Kernel(
    "sort_tiles",
    stages.SORTING,
    """
    local B tile[GROUP * EACH];
    const long pieces = (length + run - 1) / run;
    const long row = get_group_id(0) / pieces * share, first = get_group_id(0) % pieces * run;
    const long at = row * length + first;
    const int n = min(run, length - first), count = n * min(share, rows - row);
    B own[EACH];
    int base[EACH], place[EACH];

    FOR_OWN {
        own[e] = source[at + k];
        place[e] = k % n;
        base[e] = k - place[e];
    }
    for (int width = 1; width < n; width *= 2) {
        FOR_OWN tile[base[e] + place[e]] = key_of(own[e], flip);
        barrier(CLK_LOCAL_MEM_FENCE);
        FOR_OWN {
            const int other = min((place[e] & -width) ^ width, n), second = place[e] & width;
            const int found = place_among(
                tile + base[e], other, min(other + width, n), key_of(own[e], flip), second
            );
            place[e] += found - other - second;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    /* Through local memory again, so that neighbours write to neighbouring addresses. */
    local ushort origins[GROUP * EACH];
    FOR_OWN {
        tile[base[e] + place[e]] = own[e];
        origins[base[e] + place[e]] = k - base[e];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_OWN {
        values[at + k] = tile[k];
        if (indexed) order[at + k] = first + origins[k];
    }
    """,
    stages.SOURCE + _SHARED,
)

_MERGE = Kernel(
    "merge_tiles",
    stages.MERGING,
    """
    local B tile[GROUP * EACH];
    local long cuts[2];
    const long pieces = (length + share - 1) / share;
    const long row = get_group_id(0) / pieces * length, first = get_group_id(0) % pieces * share;
    const long pair = first - first % (2 * run);
    const long start = row + pair, middle = row + min(pair + run, length);
    const long stop = row + min(pair + 2 * run, length);
    const int count = min(share, length - first);
    for (int side = get_local_id(0); side < 2; side += GROUP) cuts[side] = from_left(
        source + start, middle - start, source + middle, stop - middle,
        first - pair + side * count, flip
    );
    barrier(CLK_LOCAL_MEM_FENCE);

    const int lefts = cuts[1] - cuts[0];
    const long left = start + cuts[0], right = middle + first - pair - cuts[0] - lefts;
    B own[EACH];
    FOR_OWN {
        own[e] = source[(k < lefts ? left : right) + k];
        tile[k] = key_of(own[e], flip);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_OWN {
        const bool second = k >= lefts;
        const long to = row + first + k - lefts
            + place_among(tile, second ? 0 : lefts, second ? lefts : count, tile[k], second);
        values[to] = own[e];
        if (indexed) order[to] = source_order[(second ? right : left) + k];
    }
    """,
    stages.SOURCE + _SHARED,
)


def plan(here: Context, dtype: DType, rows: int, length: int) -> stages.Plan:
    room = (here.abilities.local_memory - 64) // (EACH * (dtype.itemsize + 2))
    group, settings = min(GROUP, 1 << (room.bit_length() - 1)), stages.settings(dtype)
    tiles = _SORT_TILES.on(here, group, EACH=EACH, **settings)
    run = tiles.group * EACH
    if length <= run:
        share = run // length
        return stages.Plan(tiles, -(-rows // share), length, share, None, spares=False)
    merge = _MERGE.on(here, tiles.group, EACH=EACH, **settings)
    run = merge.group * EACH
    return stages.Plan(tiles, rows * -(-length // run), run, 1, merge, spares=False)
