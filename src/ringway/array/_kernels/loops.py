"""The loops around an elementwise body: for GPUs, for CPUs, and in tiles for both.

All read `rw_axes`, which lists each axis from the innermost outwards: its length, and then each
operand's step along it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ringway.array._base.dtypes import DType
from ringway.array._kernels import spelling

TILE = 32


class Operand(NamedTuple):
    """An array that the loop walks. The body sees its element as a variable."""

    name: str
    stored: DType
    computed: DType
    loads: bool
    stores: bool
    step: int | None  # Along the innermost axis, where that is known to be 0 or 1.
    twin: str = ""  # The operand with the very same elements. Compilers must know, to vectorise.

    @property
    def at(self) -> str:
        return f"rw_{self.twin or self.name}_at"

    @property
    def pointer(self) -> str:
        return f"rw_{self.twin or self.name}_data"

    def load(self, index: str) -> str:
        element = spelling.load(self.stored, self.pointer, index)
        return spelling.cast(self.computed, self.stored, element)

    def store(self, index: str, value: str) -> str:
        rounds_once = self.stored.name == "float16" and self.computed.kind == "f"
        element = value if rounds_once else spelling.cast(self.stored, self.computed, value)
        return f"{spelling.store(self.stored, self.pointer, index, element)};"


def parallel(operands: Sequence[Operand], rank: int, body: str, counter: str) -> str:
    """Neighbouring items take neighbouring elements. A 64-bit `counter` divides slowly."""
    places = [operand.at for operand in operands]
    return f"""
for (long rw_i = get_global_id(0); rw_i < rw_size; rw_i += get_global_size(0)) {{
{counter} rw_rest = rw_i;
{_locate(operands, range(rank), counter)}
{_element(operands, places, body)}
}}"""


def serial(operands: Sequence[Operand], rank: int, body: str, lanes: int) -> str:
    """Each item takes `rw_run` elements in a row, and divides only once for each plane."""
    width = len(operands) + 1
    advance = " ".join(
        f"rw_{operand.name}_at += rw_axes[{width + k}];" for k, operand in enumerate(operands, 1)
    )
    return f"""
#define rw_i (rw_next - rw_first + rw_j)
long rw_next = get_global_id(0) * rw_run;
const long rw_end = min(rw_next + rw_run, rw_size);
while (rw_next < rw_end) {{
long rw_rest = rw_next / rw_axes[0], rw_first = rw_next % rw_axes[0];
long rw_row = rw_rest % rw_axes[{width}];
{_locate(operands, range(1, rank), "long")}
for (; rw_row < rw_axes[{width}] && rw_next < rw_end; rw_row++) {{
const long rw_last = min(rw_axes[0], rw_first + rw_end - rw_next);
{_row(operands, body, lanes, "1")}
rw_next += rw_last - rw_first;
rw_first = 0;
{advance}
}}
}}"""


def tiled(operands: Sequence[Operand], rank: int, body: str, lanes: int) -> str:
    """Each group takes `rw_run` squares of the two innermost axes, one after another.

    An operand that lies along the second axis is then read in whole cache lines too.
    """
    width = len(operands) + 1
    rows = " ".join(
        f"const long {o.at} = rw_corners[{k}] + rw_row * rw_axes[{width + k + 1}];"
        for k, o in enumerate(operands)
    )
    return f"""
const int rw_wide = GROUP < {TILE} ? GROUP : {TILE}, rw_item = get_local_id(0);
const long rw_across = (rw_axes[0] + {TILE - 1}) / {TILE};
const long rw_down = (rw_axes[{width}] + {TILE - 1}) / {TILE};
const long rw_begin = get_group_id(0) * rw_run;
for (long rw_tile = rw_begin; rw_tile < min(rw_begin + rw_run, rw_size); rw_tile++) {{
const long rw_left = rw_tile % rw_across * {TILE}, rw_top = rw_tile / rw_across % rw_down * {TILE};
const long rw_first = rw_left + rw_item % rw_wide, rw_last = min(rw_left + {TILE}, rw_axes[0]);
const long rw_bottom = min(rw_top + {TILE}, rw_axes[{width}]);
long rw_rest = rw_tile / (rw_across * rw_down);
{_locate(operands, range(2, rank), "long")}
const long rw_corners[] = {{{", ".join(o.at for o in operands)}}};
for (long rw_row = rw_top + rw_item / rw_wide; rw_row < rw_bottom; rw_row += GROUP / rw_wide) {{
{rows}
{_row(operands, body, lanes, "rw_wide")}
}}
}}"""


def _row(operands: Sequence[Operand], body: str, lanes: int, stride: str) -> str:
    """From `rw_first` to `rw_last` along the innermost axis."""
    if lanes > 1:
        stride, inside = str(lanes), _vector(operands, body, lanes)
    else:
        inside = _element(operands, _in_row(operands, "rw_j"), body)
    return f"for (long rw_j = rw_first; rw_j < rw_last; rw_j += {stride}) {{\n{inside}\n}}"


def _locate(operands: Sequence[Operand], axes: range, counter: str) -> str:
    """Turn `rw_rest`, a position among `axes`, into each operand's offset."""
    lines = [f"long rw_{operand.name}_at = 0;" for operand in operands]
    for axis in axes:
        first = axis * (len(operands) + 1)
        length = f"({counter})rw_axes[{first}]"
        index = "rw_rest" if axis == axes[-1] else f"rw_rest % {length}"
        lines += [
            f"rw_{operand.name}_at += (long)({index}) * rw_axes[{first + k}];"
            for k, operand in enumerate(operands, 1)
        ]
        if axis != axes[-1]:
            lines.append(f"rw_rest /= {length};")
    return "\n".join(lines)


def _in_row(operands: Sequence[Operand], column: str) -> list[str]:
    return [
        f"{o.at} + ({column}) * {f'rw_axes[{k}]' if o.step is None else o.step}"
        for k, o in enumerate(operands, 1)
    ]


def _element(operands: Sequence[Operand], places: Sequence[str], body: str) -> str:
    pairs = list(zip(operands, places, strict=True))
    loads = [
        f"{spelling.value(o.computed)} {o.name}{f' = {o.load(at)}' if o.loads else ''};"
        for o, at in pairs
    ]
    stores = [o.store(at, o.name) for o, at in pairs if o.stores]
    return "\n".join([*loads, f"{{\n{body}\n}}", *stores])


def _vector(operands: Sequence[Operand], body: str, lanes: int) -> str:
    """The end of a row takes the same instructions, so no result depends on its position."""
    loads, stores = [], []
    starts, scattered = _in_row(operands, "rw_j"), _in_row(operands, "rw_j + min(rw_k, rw_n - 1)")
    for o, start, at in zip(operands, starts, scattered, strict=True):
        value, whole = spelling.value(o.computed), f"{o.pointer} + {start}"
        direct = o.step == 1 and o.stored == o.computed and o.stored.itemsize > 2
        each = f"for (long rw_k = 0; rw_k < {lanes}; rw_k++)"
        loads.append(f"{value}{lanes} {o.name};")
        if o.loads:
            loads += [f"if (rw_n == {lanes}) {o.name} = vload{lanes}(0, {whole}); else"] * direct
            loads.append(
                f"{{ {value} rw_t[{lanes}]; {each} rw_t[rw_k] = {o.load(at)}; "
                f"{o.name} = vload{lanes}(0, rw_t); }}"
            )
        if o.stores:
            stores += [f"if (rw_n == {lanes}) vstore{lanes}({o.name}, 0, {whole}); else"] * direct
            stores.append(
                f"{{ {value} rw_t[{lanes}]; vstore{lanes}({o.name}, 0, rw_t); "
                f"{each} if (rw_k < rw_n) {o.store(at, 'rw_t[rw_k]')} }}"
            )
    count = f"const long rw_n = min(rw_last - rw_j, {lanes}L);"
    return "\n".join([count, *loads, f"{{\n{body}\n}}", *stores])
