"""Matrix products on a GPU: tiles in local memory, and a block of sums in each item's registers.

Axis 0 is the result's columns, and axis 1 its rows. A group computes one tile of the result,
`DEPTH` terms at a time, and fetches the next terms while it multiplies these. Neighbouring items
fetch along whichever axis of an operand has the shorter step, so every transposition is coalesced.
"""

from ringway.array._products.problem import Launch, Problem, kernel, up

_SHORTEST_SPAN = 256
_LONGEST_SPAN = 2**14  # It bounds the error of a sum, and the time for which a group runs.
_PARTS_BYTES = 2**26

_TILES = kernel(
    "tiles",
    "",
    """
local T a_tile[DEPTH][ROWS + 4] __attribute__((aligned(16)));
local T b_tile[DEPTH][COLUMNS + 4] __attribute__((aligned(16)));
const int item = get_local_id(0), x = item % ACROSS, y = item / ACROSS;
long rest = get_group_id(0);
const long left = take(&rest, (LENGTH(0) + COLUMNS - 1) / COLUMNS) * COLUMNS;
const long top = take(&rest, (LENGTH(1) + ROWS - 1) / ROWS) * ROWS;
const long part = take(&rest, parts);
const int rows = min((long)ROWS, LENGTH(1) - top), columns = min((long)COLUMNS, LENGTH(0) - left);
LOCATE(2, rest, part)
a_at += top * A_STEP(1);
b_at += left * B_STEP(0);
const bool a_along = abs(a_inner) < abs(A_STEP(1)), b_along = abs(b_inner) < abs(B_STEP(0));

T sums[BLOCK][BLOCK], a_next[SHARE(ROWS)], b_next[SHARE(COLUMNS)];
EACH(i) EACH(j) sums[i][j] = zero<T>();
for (long k = 0; k < terms + DEPTH; k += DEPTH) {
    const int depth = min((long)DEPTH, terms - k);
    MINE(ROWS, a_along, a_next[e] = line < rows && t < depth
         ? term(a, a_at + line * A_STEP(1) + (k + t) * a_inner, conjugated & 1) : zero<T>())
    MINE(COLUMNS, b_along, b_next[e] = line < columns && t < depth
         ? term(b, b_at + line * B_STEP(0) + (k + t) * b_inner, conjugated & 2) : zero<T>())
    if (k) UNROLL for (int t = 0; t < DEPTH; t++) {
        T from_a[BLOCK], from_b[BLOCK];
        EACH(i) from_a[i] = a_tile[t][PLACE(i, y, DOWN)];
        EACH(j) from_b[j] = b_tile[t][PLACE(j, x, ACROSS)];
        EACH(i) EACH(j) sums[i][j] = add_product(sums[i][j], from_a[i], from_b[j]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    MINE(ROWS, a_along, a_tile[t][line] = a_next[e])
    MINE(COLUMNS, b_along, b_tile[t][line] = b_next[e])
    barrier(CLK_LOCAL_MEM_FENCE);
}
EACH(i) EACH(j) {
    const int row = PLACE(i, y, DOWN), column = PLACE(j, x, ACROSS);
    if (row < rows && column < columns)
        finish(c + c_at + (top + row) * C_STEP(1) + (left + column) * C_STEP(0), sums[i][j],
               alpha, beta);
}
""",
    """
#define ACROSS (GROUP >= 128 ? 16 : GROUP >= 32 ? 8 : GROUP >= 8 ? 4 : GROUP >= 2 ? 2 : 1)
#define DOWN (GROUP / ACROSS)
#define ROWS (DOWN * BLOCK)
#define COLUMNS (ACROSS * BLOCK)
#define EACH(i) UNROLL for (int i = 0; i < BLOCK; i++)
// An item's lines come in fours, which one instruction reads from local memory.
#define PLACE(i, item, items) (((i) / 4 * (items) + (item)) * 4 + (i) % 4)
#define SHARE(lines) ((lines) * DEPTH / GROUP)
// For each element `e` that this item moves, which is the term `t` of a `line`.
#define MINE(lines, along, statement) UNROLL for (int e = 0; e < SHARE(lines); e++) { \\
    const int at = e * GROUP + item; \\
    const int line = along ? at / DEPTH : at % (lines), t = along ? at % DEPTH : at / (lines); \\
    statement; \\
}
""",
)


def plan(problem: Problem) -> Launch:
    abilities, itemsize = problem.here.abilities, problem.summed.itemsize
    n, m, k = problem.axes[0].length, problem.axes[1].length, problem.inner.length
    matrices, units = problem.size // (m * n), abilities.compute_units
    # A larger block reads less for each multiplication, but takes more registers and fewer groups.
    large = itemsize == 4 and matrices * (m // 128) * (n // 128) >= 2 * units
    block, group = (8, 256) if large else (4, 256 if min(m, n) > 32 else 64)
    depth = 8 if large or itemsize > 4 else 16
    while (
        group > 1 and 2 * depth * (_across(group) * block + 4) * itemsize > abilities.local_memory
    ):
        group //= 4
    built = problem.build(_TILES, group, BLOCK=block, DEPTH=depth)

    across = _across(built.group)
    groups = matrices * up(n, across * block) * up(m, built.group // across * block)
    parts = max(min(4 * units // groups, k // _SHORTEST_SPAN), up(k, _LONGEST_SPAN))
    parts = max(1, min(parts, _PARTS_BYTES // (problem.size * itemsize)))
    return problem.launch(built, groups, up(k, parts * depth) * depth)


def _across(group: int) -> int:
    """A group's items lie in a square, or in two side by side."""
    return 1 << (group.bit_length() // 2)
