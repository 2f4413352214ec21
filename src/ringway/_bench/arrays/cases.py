"""What is timed, against which peer, and the ratio that it must reach."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

Shape = tuple[int, ...]

NUMPY, PYOPENCL, N_LOG_N = "numpy", "pyopencl.array", "n log n"
_LIGHTER = 16  # The light form divides each side of a matrix by this.


@dataclass(frozen=True)
class Case:
    """`call` takes a library and its arrays, which are float32 and uniform from 0 to 1."""

    name: str
    call: Callable[..., Any]
    shapes: tuple[Shape, ...]
    target: float | None = 1.0  # The peer's time over ours.
    tolerance: float = 0.0  # Relative.
    peer: str = NUMPY
    queued: int = 1  # The calls for each wait on the device.
    # For growth, the peer is the same call on so few elements, with its time scaled by n log n.
    fewer: int = 0

    @property
    def scale(self) -> float:
        many, few = math.prod(self.shapes[0]), self.fewer
        return many * math.log(many) / (few * math.log(few)) if few else 1.0


def cases(light: bool) -> list[Case]:
    """The targets are for the full sizes, so the light form has none."""
    shrink = _LIGHTER if light else 1
    side = 4096 // shrink
    found = [*_matmuls(shrink), *_elementwise(side), *_reductions(side), *_small(), *_sorts(side)]
    return [replace(case, target=None) for case in found] if light else found


def _matmuls(shrink: int) -> Iterator[Case]:
    calls = {
        "a @ b": lambda _, a, b: a @ b,
        "a @ b.T": lambda _, a, b: a @ b.T,
        "a.T @ b": lambda _, a, b: a.T @ b,
        "a.T @ b.T": lambda _, a, b: a.T @ b.T,
    }
    for sides, (text, call) in product([(1024, 1024, 1024), (100, 784, 1000)], calls.items()):
        m, k, n = (side // shrink for side in sides)
        shapes = ((k, m) if "a.T" in text else (m, k), (n, k) if "b.T" in text else (k, n))
        yield Case(f"{text}, {_sides((m, k, n))}", call, shapes, 0.75, tolerance=1e-5)


def _elementwise(side: int) -> Iterator[Case]:
    square, size = (side, side), _sides((side, side))
    yield Case(f"a + b, {size}", lambda _, a, b: a + b, (square,) * 2)
    # NumPy's new arrays fault their pages in, where a pool's do not. This row leaves that out.
    yield Case(f"add(a, b, out=c), {size}", lambda xp, a, b, c: xp.add(a, b, out=c), (square,) * 3)
    yield Case(f"a > b, {size}", lambda _, a, b: a > b, (square,) * 2)
    yield Case(f"exp(a), {size}", lambda xp, a: xp.exp(a), (square,), tolerance=1e-6)
    yield Case(f"a + b.T, {size}", lambda _, a, b: a + b.T, (square,) * 2)
    for name, shape in {"number": (), "row": (side,), "column": (side, 1)}.items():
        yield Case(f"a * {name}, {size}", lambda _, a, b: a * b, (square, shape))
    yield Case(f"column * row, {size}", lambda _, a, b: a * b, ((side, 1), (side,)))


def _reductions(side: int) -> Iterator[Case]:
    def reduction(name: str, shape: Shape, axis: Any) -> Case:
        return Case(
            f"a.{name}({'' if axis is None else axis}), {_sides(shape)}",
            lambda _, a: getattr(a, name)(axis),
            (shape,),
            tolerance=1e-4 if name == "sum" else 0.0,
        )

    for name, axis in product(("sum", "max"), (None, 0, 1)):
        yield reduction(name, (side, side), axis)
    edge = 2 ** (2 * side.bit_length() // 3)
    for axes in (0, 1, 2, (0, 2)):
        yield reduction("sum", (edge, edge, side * side // edge**2), axes)
    yield reduction("sum", (side * side // 4, 4), 1)
    yield reduction("sum", (4, side * side // 4), 0)


def _small() -> Iterator[Case]:
    yield Case("a + b, 16", lambda _, a, b: a + b, ((16,),) * 2, peer=PYOPENCL, queued=200)
    yield Case("a * 2, 16", lambda _, a: a * 2, ((16,),), peer=PYOPENCL, queued=200)


def _sorts(side: int) -> Iterator[Case]:
    def sort(xp: Any, a: Any) -> Any:
        return xp.sort(a)

    most = side * side
    for count in (most // 64, most // 16, most // 4, most):
        yield Case(f"sort(a), {count:,}", sort, ((count,),), 0.25 if count == most // 4 else None)
    name = f"sort(a), {most // 16:,} to {most:,}"
    yield Case(name, sort, ((most,),), peer=N_LOG_N, fewer=most // 16)


def _sides(shape: Shape) -> str:
    return "x".join(map(str, shape))
