"""What reductions and scans share: operands cut into lines, and the source that walks them.

The *folded* axes are those reduced or scanned, and the rest are *kept*. A *line* is the elements
at one place among the kept axes. A *track* is whatever moves by fixed steps along the axes: an
operand's offset, or a position that the source reads. `rw_axes` lists the kept axes and then the
folded, each from the innermost outwards: its length, and then each track's step along it.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ringway.array._base import layout
from ringway.array._base.context import Context
from ringway.array._base.layout import Shape
from ringway.array._kernels import spelling
from ringway.array._kernels.kernel import Parameter, axes_table
from ringway.array._kernels.loops import Operand

Axis = tuple[int, ...]  # Its length, and then each track's step.

GROUP = 256
TILE_BYTES = 16384  # The accumulators that a CPU keeps for neighbouring lines, within its L1 cache.
_LONG = 16  # A loop over a shorter axis does not repay its start.
_SHORTEST_RUN = 65536  # Below this, a second core and a second launch cost more than they save.
_RANK = 3  # Ranks are padded to a multiple of this, so that they share a kernel.


class Lines:
    """The fewest kept and folded axes, in the order that follows memory best.

    `along` says whether neighbours in memory lie along a line, and not across neighbouring lines.
    The first `read` tracks decide that.
    """

    def __init__(
        self, shape: Shape, folded: Sequence[int], tracks: Sequence[Shape], read: int, serial: bool
    ) -> None:
        def distance(axis: Axis) -> int:
            return sum(map(abs, axis[1 : 1 + read]))

        def fewest(chosen: Sequence[int]) -> list[Axis]:
            axes = [(shape[axis], *(own[axis] for own in tracks)) for axis in chosen]
            axes.sort(key=distance, reverse=True)
            columns = [[axis[k] for axis in axes] for k in range(len(self._unit))]
            lengths, steps = layout.collapse(columns[0], columns[1:])
            return [*zip(lengths, *steps, strict=True)][::-1] if 0 not in lengths else []

        def merit(axis: Axis) -> tuple[int, int]:
            """A CPU loops over the densest long axis. A GPU's neighbours take the densest."""
            return min(axis[0], _LONG if serial else 2), -distance(axis)

        self._unit = (1, *[0] * len(tracks))
        self.kept = fewest([axis for axis in range(len(shape)) if axis not in folded])
        self.folded = fewest(folded)
        for axes in (self.kept, self.folded):
            best = max(axes, key=merit, default=self._unit)
            axes[:] = [best, *(axis for axis in axes if axis is not best)]
        self.along = merit(self.folded[0]) >= merit(self.kept[0])
        # How many lines share the stretch of memory that one of them spans.
        widest = max(map(distance, self.folded))
        self.woven = math.prod(axis[0] for axis in self.kept if distance(axis) < widest)

    @property
    def inner(self) -> Axis:
        return (self.folded if self.along else self.kept)[0]

    def ranks(self, serial: bool) -> tuple[int, int]:
        """A GPU locates each element among the folded axes, so it is spared their padding."""
        kept, folded = (-(-len(axes) // _RANK) * _RANK for axes in (self.kept, self.folded))
        return kept, folded if serial else len(self.folded)

    def table(self, here: Context, parameters: int) -> tuple[Parameter, Any]:
        """`rw_axes`, and its value."""
        numbers: list[int] = []
        for axes, rank in zip((self.kept, self.folded), self.ranks(here.serial), strict=True):
            numbers += [n for axis in axes + [self._unit] * (rank - len(axes)) for n in axis]
        return axes_table(here, numbers, parameters)


class Walk(NamedTuple):
    """All about the operands that the source depends on. `places` are offsets, by track."""

    operands: tuple[Operand, ...]
    positions: tuple[str, ...]
    kept: int
    folded: int
    counter: str  # The type to divide in. A GPU divides 64 bits slowly.

    @property
    def tracks(self) -> list[str]:
        return [*(operand.name for operand in self.operands), *self.positions]

    def entry(self, folded: bool, column: int = 0, axis: int = 0) -> str:
        return f"rw_axes[{(self.kept * folded + axis) * (len(self.tracks) + 1) + column}]"

    def steps(self, folded: bool) -> dict[str, str]:
        """Each track's step along the innermost kept or folded axis."""
        return {track: self.entry(folded, k) for k, track in enumerate(self.tracks, 1)}

    def locate(self, folded: bool, position: str) -> str:
        """Find a line, or an element within the line last found.

        This declares the offsets, and how many are left along the innermost of those axes.
        """
        suffix, rank = ("at", self.folded) if folded else ("line", self.kept)
        text = [
            f"long rw_{track}_{suffix} = {f'rw_{track}_line' if folded else 0};"
            for track in self.tracks
        ]
        text.append(f"long rw_left_{suffix};\n{{ {self.counter} rw_rest = {position}, rw_over;")
        for axis in range(rank):
            length = f"({self.counter}){self.entry(folded, 0, axis)}"
            over = "0" if axis == rank - 1 else f"rw_rest < {length} ? 0 : rw_rest / {length}"
            text.append(f"rw_over = {over}; rw_rest -= rw_over * {length};")
            text += [f"rw_left_{suffix} = {length} - rw_rest;"] * (axis == 0)
            text += [
                f"rw_{track}_{suffix} += (long)rw_rest * {self.entry(folded, column, axis)};"
                for column, track in enumerate(self.tracks, 1)
            ]
            text.append("rw_rest = rw_over;")
        return "\n".join([*text, "}"])

    def places(self, suffix: str, ahead: str = "", folded: bool = False) -> dict[str, str]:
        """Where `locate` found, or `ahead` of that along the innermost kept or folded axis.

        Clang makes a second loop for steps of 1 by itself, if none of the steps is 0.
        """
        still = {operand.name for operand in self.operands if operand.step == 0}
        return {
            track: f"rw_{track}_{suffix}"
            + f" + {ahead} * {step}" * bool(ahead and track not in still)
            for track, step in self.steps(folded).items()
        }

    def read(self, places: Mapping[str, str], statement: str) -> str:
        """A statement that sees the inputs."""
        return self._visit([o for o in self.operands if not o.stores], places, statement)

    def write(self, places: Mapping[str, str], statement: str) -> str:
        """A statement that sets the outputs."""
        return self._visit([o for o in self.operands if o.stores], places, statement)

    def _visit(self, operands: Sequence[Operand], places: Mapping[str, str], statement: str) -> str:
        before = [f"const long {name} = {places[name]};" for name in self.positions]
        before += [
            f"{spelling.value(o.computed)} {o.name}{f' = {o.load(places[o.name])}' * o.loads};"
            for o in operands
        ]
        after = [o.store(places[o.name], o.name) for o in operands if o.stores]
        return "\n".join(["{", *before, f"{{\n{statement}\n;}}", *after, "}"])


def joined(reduce: str, target: str, a: str, b: str) -> str:
    return f"{{ rw_A a = {a}, b = {b}; {target} = (\n{reduce}\n); }}"


def run_for(here: Context, size: int) -> int:
    """How many elements one item of a CPU takes."""
    return max(_SHORTEST_RUN, size // (8 * here.abilities.compute_units))


def lanes_for(length: int, lines: int, along: bool, group: int) -> int:
    """How many items of a GPU's group share a line. The group takes `group // lanes` lines.

    Up to 32 neighbours read neighbouring elements. Beyond that, each item is left eight to read.
    """
    whole = _power_above(length)
    if along:
        return min(group, max(min(32, whole), whole // 8))
    return max(1, min(group // min(32, _power_above(lines)), whole // 8))


def _power_above(number: int) -> int:
    return 1 << max(0, number - 1).bit_length()


def above(number: int, divisor: int) -> int:
    return -(-number // divisor)
