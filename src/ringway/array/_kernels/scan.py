"""Scans: each element folded with all before it along one axis.

A CPU walks each line from end to end, so it rounds as NumPy does. A GPU cuts long lines into
spans. One launch totals each span, and in a second each group folds the totals before its own
span and scans on from there. No group waits for another.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ringway.array._base import layout
from ringway.array._base.dtypes import DType
from ringway.array._base.layout import Layout
from ringway.array._base.ndarray import allocate, ndarray, overlap
from ringway.array._kernels import lines
from ringway.array._kernels.kernel import Built, Kernel, Parameter, packed, parameters_in
from ringway.array._kernels.lines import TILE_BYTES, Lines, Walk, above, joined
from ringway.array._kernels.loops import Operand
from ringway.array._kernels.map import MOST_PLANS

_EACH = 4  # How many elements in a row an item of a GPU scans by itself.
_MOST_SPLITS = 2048  # Each group reads the totals of all splits before its own.
_ACCUMULATOR_BYTES = 16

_HEAD = """
const long rw_lines = rw_plan[0], rw_length = rw_plan[1], rw_share = rw_plan[2];
const bool rw_along = rw_plan[3];
"""


class Scan(NamedTuple):
    """`map` is an expression of `T x`, `reduce` one of `a` and `b`, and `result` a `T` from `a`.

    `reduce` must be associative and commutative. The accumulator takes at most 16 bytes.
    """

    name: str
    map: str
    reduce: str
    result: str
    identity: str
    accumulator: str
    preamble: str = ""

    def __call__(self, source: ndarray, target: ndarray, axis: int, dtype: DType) -> None:
        """The arrays have one shape and one device, and may overlap. `dtype` is `T`."""
        if not source.size:
            return
        in_step = source._layout is target._layout and source._offset == target._offset
        if not in_step and overlap(source, target):
            source = source.copy()
        built, scratch, launches, table = _plan(self, source._layout, target._layout, axis, dtype)
        totals = target if scratch is None else allocate(scratch)
        for groups, plan in launches:
            built.launch(groups, source, target, totals, plan, table)


@functools.lru_cache(MOST_PLANS)
def _plan(
    scan: Scan, source: Layout, target: Layout, axis: int, dtype: DType
) -> tuple[Built, Layout | None, list[tuple[int, bytes]], Any]:
    here, length = source.context, source.shape[axis]
    count = source.size // length
    cut = Lines(source.shape, [axis], [source.steps, target.steps], 2, here.serial)
    operands = (
        Operand("x", source.dtype, dtype, True, False, None),
        Operand("z", target.dtype, dtype, False, True, None),
    )
    counter = "uint" if not here.serial and max(length, count) < 2**31 else "ulong"
    parameter, table = cut.table(here, 3)
    walk = Walk(operands, (), cut.ranks(here.serial)[0], 1, counter)
    kernel = _kernel(scan, walk, parameter, here.serial)
    built = kernel.on(here, 1 if here.serial else lines.GROUP, T=dtype)
    if here.serial:
        share = max(1 if cut.along else 256, lines.run_for(here, source.size) // length)
        return (
            built,
            None,
            [(above(count, share), packed((count, length, share, cut.along)))],
            table,
        )

    lanes = lines.lanes_for(
        above(length, _EACH) if cut.along else length, count, cut.along, built.group
    )
    batches, chunk = above(count, built.group // lanes), _EACH * lanes
    wanted = max(above(8 * here.abilities.compute_units, batches), above(length, 1024 * chunk))
    span = chunk * max(4, above(length, chunk * min(wanted, _MOST_SPLITS)))
    splits = above(length, span)
    launches = [
        (batches * splits, packed((count, length, lanes, cut.along, splits, span, totalling)))
        for totalling in ((True, False) if splits > 1 else (False,))
    ]
    scratch = layout.dense(here, np.dtype(np.uint8), (count * splits * _ACCUMULATOR_BYTES,))
    return built, scratch if splits > 1 else None, launches, table


@functools.cache
def _kernel(scan: Scan, walk: Walk, table: Parameter, serial: bool) -> Kernel:
    parameters = [Parameter(o.pointer, o.stored.name, raw=True) for o in walk.operands]
    parameters += [*parameters_in("raw uint8 rw_scratch, int64 rw_plan[7]"), table]
    head = f"typedef {scan.accumulator} rw_A; const rw_A rw_identity = {scan.identity};{_HEAD}"
    return Kernel(
        scan.name, parameters, head + (_serial if serial else _parallel)(scan, walk), scan.preamble
    )


def _absorb(scan: Scan, walk: Walk, total: str, places: dict[str, str]) -> str:
    return walk.read(places, joined(scan.reduce, total, total, f"({scan.map})"))


def _emit(scan: Scan, walk: Walk, total: str, places: dict[str, str]) -> str:
    return walk.write(places, f"const rw_A a = {total}; z = {scan.result}")


def _serial(scan: Scan, walk: Walk) -> str:
    row, across = walk.places("line", "rw_k", folded=True), walk.places("at", "rw_k")
    each = "for (long rw_k = 0; rw_k < rw_n; rw_k++)"
    return f"""
const long rw_first = get_group_id(0) * rw_share, rw_last = min(rw_first + rw_share, rw_lines);
if (rw_along) for (long rw_line = rw_first; rw_line < rw_last; rw_line++) {{
    {walk.locate(False, "rw_line")}
    rw_A rw_total = rw_identity;
    for (long rw_k = 0; rw_k < rw_length; rw_k++) {{
        {_absorb(scan, walk, "rw_total", row)}
        {_emit(scan, walk, "rw_total", row)}
    }}
}} else for (long rw_line = rw_first, rw_n; rw_line < rw_last; rw_line += rw_n) {{
    {walk.locate(False, "rw_line")}
    rw_A rw_tile[{TILE_BYTES} / sizeof(rw_A)];
    rw_n = min(min(rw_left_line, rw_last - rw_line), (long)({TILE_BYTES} / sizeof(rw_A)));
    {each} rw_tile[rw_k] = rw_identity;
    for (long rw_next = 0; rw_next < rw_length; rw_next++) {{
        {walk.locate(True, "rw_next")}
        {each} {_absorb(scan, walk, "rw_tile[rw_k]", across)}
        {each} {_emit(scan, walk, "rw_tile[rw_k]", across)}
    }}
}}"""


def _parallel(scan: Scan, walk: Walk) -> str:
    """Each round, the items that share a line fold a little each, and then scan those totals.

    The first round folds what precedes the span, or when `rw_totalling`, the span itself.
    """
    reduce, at = scan.reduce, walk.places("line", "rw_next", folded=True)
    each = f"for (int rw_k = 0; rw_k < {_EACH}; rw_k++)"
    return f"""
const long rw_splits = rw_plan[4], rw_span = rw_plan[5];
const bool rw_totalling = rw_plan[6];
local rw_A rw_tree[GROUP];
const int rw_item = get_local_id(0), rw_lanes = rw_share, rw_columns = GROUP / rw_lanes;
const int rw_lane = rw_along ? rw_item % rw_lanes : rw_item / rw_columns;
const int rw_apart = rw_along ? 1 : rw_columns;
const long rw_line = get_group_id(0) / rw_splits * rw_columns
    + (rw_along ? rw_item / rw_lanes : rw_item % rw_columns);
const long rw_split = get_group_id(0) % rw_splits, rw_begin = rw_split * rw_span;
const long rw_end = min(rw_begin + rw_span, rw_length), rw_chunk = {_EACH} * rw_lanes;
const long rw_stop = rw_line < rw_lines ? rw_end : 0;
global rw_A* const rw_totals = (global rw_A*)rw_scratch;
{walk.locate(False, "rw_line")}
rw_A rw_carry = rw_identity;
const long rw_limit = rw_totalling ? rw_begin : rw_end;
for (long rw_from = rw_begin - (rw_splits > 1) * rw_chunk; rw_from < rw_limit;
     rw_from += rw_chunk) {{
    rw_A rw_own[{_EACH}], rw_total = rw_identity, rw_before = rw_carry;
    const bool rw_scanning = rw_from >= rw_begin;
    if (rw_scanning) {{
        {each} {{
            const long rw_next = rw_from + {_EACH} * rw_lane + rw_k;
            if (rw_next < rw_stop) {_absorb(scan, walk, "rw_total", at)}
            rw_own[rw_k] = rw_total;
        }}
    }} else if (rw_totalling) {{
        for (long rw_next = rw_begin + rw_lane; rw_next < rw_stop; rw_next += rw_lanes)
            {_absorb(scan, walk, "rw_total", at)}
    }} else if (rw_stop) {{
        for (long rw_next = rw_lane; rw_next < rw_split; rw_next += rw_lanes)
            {joined(reduce, "rw_total", "rw_total", "rw_totals[rw_next * rw_lines + rw_line]")}
    }}
    rw_tree[rw_item] = rw_total;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int rw_gap = 1; rw_gap < rw_lanes; rw_gap *= 2) {{
        if (rw_lane >= rw_gap)
            {joined(reduce, "rw_total", "rw_tree[rw_item - rw_gap * rw_apart]", "rw_total")}
        barrier(CLK_LOCAL_MEM_FENCE);
        rw_tree[rw_item] = rw_total;
        barrier(CLK_LOCAL_MEM_FENCE);
    }}
    if (rw_lane) {joined(reduce, "rw_before", "rw_carry", "rw_tree[rw_item - rw_apart]")}
    const rw_A rw_all = rw_tree[rw_item + (rw_lanes - 1 - rw_lane) * rw_apart];
    {joined(reduce, "rw_carry", "rw_carry", "rw_all")}
    if (rw_scanning) {each} {{
        const long rw_next = rw_from + {_EACH} * rw_lane + rw_k;
        {joined(reduce, "rw_total", "rw_before", "rw_own[rw_k]")}
        if (rw_next < rw_stop) {_emit(scan, walk, "rw_total", at)}
    }}
    barrier(CLK_LOCAL_MEM_FENCE);
}}
if (rw_totalling && rw_stop && !rw_lane) rw_totals[rw_split * rw_lines + rw_line] = rw_carry;"""
