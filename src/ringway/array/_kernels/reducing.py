"""The loops of a reduction: one for GPUs, and one for CPUs.

Each line is cut into `rw_splits` spans. If there are several, a launch leaves each span's total in
`rw_partials`, and a second launch of the same kernel, `rw_merging`, folds those as its lines.
Nothing depends on the order in which groups run, so results repeat exactly.
"""

from typing import TYPE_CHECKING

from ringway.array._kernels.lines import TILE_BYTES, Walk, joined

if TYPE_CHECKING:
    from ringway.array._kernels.reduction import Reduction

PARAMETERS = "raw uint8 rw_scratch, int64 rw_plan[8]"

_ROWS = 4  # A CPU reads several streams faster than one, and writes its tile less often.

_HEAD = """
const long rw_lines = rw_plan[0], rw_count = rw_plan[1], rw_length = rw_plan[2];
const long rw_splits = rw_plan[3], rw_span = rw_plan[4], rw_share = rw_plan[5];
const bool rw_along = rw_plan[6], rw_merging = rw_plan[7];
global rw_A* const rw_partials = (global rw_A*)rw_scratch;
const long rw_split = get_group_id(0) % rw_splits, rw_batch = get_group_id(0) / rw_splits;
const long rw_begin = rw_split * rw_span, rw_end = min(rw_begin + rw_span, rw_length);
"""


def _absorb(source: "Reduction", walk: Walk, total: str, places: dict[str, str]) -> str:
    mapped = walk.read(places, f"rw_mapped = (\n{source.map}\n)")
    return f"{{ rw_A rw_mapped; {mapped} {joined(source.reduce, total, total, 'rw_mapped')} }}"


def _finish(source: "Reduction", walk: Walk, total: str, places: dict[str, str]) -> str:
    return walk.write(places, f"rw_A a = {total};\n{source.post}")


def parallel(source: "Reduction", walk: Walk) -> str:
    """`rw_share` items of a group stride along each line, and then fold in a tree."""
    reduce, at = source.reduce, walk.places("at")
    locate = walk.locate(True, "rw_next")
    # Written out four times: where Mesa unrolls the loop, it loses a struct that has padding.
    step = f"{{ {locate} {_absorb(source, walk, 'rw_part', at)} rw_next += rw_lanes; }}\n"
    return f"""{_HEAD}
const rw_A rw_identity = {source.identity};
local rw_A rw_tree[GROUP];
const int rw_item = get_local_id(0), rw_lanes = rw_share, rw_columns = GROUP / rw_lanes;
const int rw_lane = rw_along ? rw_item % rw_lanes : rw_item / rw_columns;
const long rw_line =
    rw_batch * rw_columns + (rw_along ? rw_item / rw_lanes : rw_item % rw_columns);
{walk.locate(False, "rw_line")}
rw_A rw_total = rw_identity;
long rw_next = rw_line < rw_lines ? rw_begin + rw_lane : rw_end;
while (rw_merging && rw_next < rw_end) {{
    rw_A rw_part = rw_identity;
    for (int rw_k = 0; rw_k < 16 && rw_next < rw_end; rw_k++, rw_next += rw_lanes)
        {joined(reduce, "rw_part", "rw_part", "rw_partials[rw_next * rw_lines + rw_line]")}
    {joined(reduce, "rw_total", "rw_total", "rw_part")}
}}
while (rw_next + 3 * rw_lanes < rw_end) {{
    rw_A rw_part = rw_identity;
    {4 * step}
    {joined(reduce, "rw_total", "rw_total", "rw_part")}
}}
for (; rw_next < rw_end; rw_next += rw_lanes) {{
    {locate}
    {_absorb(source, walk, "rw_total", at)}
}}
const int rw_apart = rw_along ? 1 : rw_columns;
for (int rw_half = rw_lanes / 2; rw_half > 0; rw_half /= 2) {{
    if (rw_lane >= rw_half && rw_lane < 2 * rw_half) rw_tree[rw_item] = rw_total;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (rw_lane < rw_half)
        {joined(reduce, "rw_total", "rw_total", "rw_tree[rw_item + rw_half * rw_apart]")}
}}
if (rw_lane == 0 && rw_line < rw_lines) {{
    if (rw_splits > 1) rw_partials[rw_split * rw_lines + rw_line] = rw_total;
    else {_finish(source, walk, "rw_total", walk.places("line"))}
}}"""


def serial(source: "Reduction", walk: Walk, vectors: bool) -> str:
    """An item takes one span of `rw_share` lines.

    Along a line it folds blocks, and joins those pairwise: a block waits on a stack for another of
    its own weight. Across lines it keeps a tile of totals, and adds a few rows to them at a time.
    """
    reduce, row = source.reduce, walk.places("at", "rw_k", folded=True)
    across, down = walk.places("at", "rw_k"), walk.steps(folded=True)
    rows = [{t: f"{across[t]} + {k} * {down[t]}" for t in across} for k in range(_ROWS)]
    # This lets Clang reorder the sums and products that it recognises, and nothing else.
    # Four vectors of totals hide an addition's latency, and keep each chain of roundings short.
    reordered = '_Pragma("clang loop vectorize(enable) interleave_count(4)")' * vectors
    each = "for (long rw_k = 0; rw_k < rw_n; rw_k++)"
    block = f"{reordered} {each} {_absorb(source, walk, 'rw_part', row)}"
    record = ""
    if source.decider:
        (kind, decider), again = source.decider, walk.places("at", "rw_j", folded=True)
        first = walk.places("at")["rw_position"]
        record = f"{kind} rw_record = 0; long rw_record_at = LONG_MAX;"
        block = f"""
        {kind} rw_top = 0;
        {reordered} {each}
        {walk.read(row, f"const {kind} rw_d = {decider}; rw_top = max(rw_top, rw_d)")}
        if (rw_top > rw_record || (rw_top == rw_record && {first} < rw_record_at)) {{
            int rw_k = INT_MAX;
            for (int rw_from = 0; rw_from < rw_n && rw_k == INT_MAX; rw_from += 128)
            for (int rw_j = rw_from; rw_j < min(rw_from + 128, (int)rw_n); rw_j++) {{
                int rw_found;
                {walk.read(again, f"rw_found = ({decider}) == rw_top ? rw_j : INT_MAX")}
                rw_k = min(rw_k, rw_found);
            }}
            rw_record = rw_top;
            rw_record_at = {row["rw_position"]};
            {_absorb(source, walk, "rw_part", row)}
        }}"""
    return f"""{_HEAD}
const rw_A rw_identity = {source.identity};
const long rw_last = min((rw_batch + 1) * rw_share, rw_lines);
if (rw_along) for (long rw_line = rw_batch * rw_share; rw_line < rw_last; rw_line++) {{
    {walk.locate(False, "rw_line")}
    {record}
    rw_A rw_stack[48], rw_total = rw_identity;
    int rw_depth = 0;
    for (long rw_next = rw_begin, rw_blocks = 0; rw_next < rw_end; rw_blocks++) {{
        rw_A rw_part = rw_identity;
        if (rw_merging) rw_part = rw_partials[rw_next++ * rw_lines + rw_line];
        else {{
            {walk.locate(True, "rw_next")}
            const long rw_n =
                min(min(rw_left_at, rw_end - rw_next), sizeof(rw_A) == 1 ? 8192L : 1024L);
            {block}
            rw_next += rw_n;
        }}
        {{ const rw_A a = rw_part; if ({source.settled or 0}) rw_next = rw_end; }}
        for (long rw_carry = rw_blocks; rw_carry & 1; rw_carry >>= 1)
            {joined(reduce, "rw_part", "rw_stack[--rw_depth]", "rw_part")}
        rw_stack[rw_depth++] = rw_part;
    }}
    if (rw_depth) rw_total = rw_stack[--rw_depth];
    while (rw_depth) {joined(reduce, "rw_total", "rw_stack[--rw_depth]", "rw_total")}
    if (rw_splits > 1) rw_partials[rw_split * rw_lines + rw_line] = rw_total;
    else {_finish(source, walk, "rw_total", walk.places("line"))}
}} else for (long rw_line = rw_batch * rw_share, rw_n; rw_line < rw_last; rw_line += rw_n) {{
    {walk.locate(False, "rw_line")}
    rw_A rw_tile[({TILE_BYTES} + sizeof(rw_A) - 1) / sizeof(rw_A)];
    rw_n = min(min(rw_left_line, rw_last - rw_line), (long)(sizeof(rw_tile) / sizeof(rw_A)));
    {each} rw_tile[rw_k] = rw_identity;
    for (long rw_next = rw_begin; rw_next < rw_end; rw_next++) {{
        {walk.locate(True, "rw_next")}
        if (min(rw_left_at, rw_end - rw_next) >= {_ROWS}) {{
            {each} {{
                rw_A rw_part = rw_tile[rw_k];
                {" ".join(_absorb(source, walk, "rw_part", places) for places in rows)}
                rw_tile[rw_k] = rw_part;
            }}
            rw_next += {_ROWS - 1};
        }} else {each} {_absorb(source, walk, "rw_tile[rw_k]", rows[0])}
    }}
    if (rw_splits > 1) {each} rw_partials[rw_split * rw_lines + rw_line + rw_k] = rw_tile[rw_k];
    else {each} {_finish(source, walk, "rw_tile[rw_k]", walk.places("line", "rw_k"))}
}}"""
