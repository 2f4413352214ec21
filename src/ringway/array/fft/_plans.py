"""Split a transform along one axis into passes, and make their tables.

Tables are computed on the host in float64 and rounded once, whatever floats the device has.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ringway import array as cp
from ringway.array._base import dtypes
from ringway.array._base.context import Context
from ringway.array._base.dtypes import DType
from ringway.array._base.ndarray import blank, ndarray
from ringway.array._kernels import copying, spelling
from ringway.array._kernels.kernel import Built, packed
from ringway.array.fft import _cache, _kernel

_NEIGHBOURS = 8  # Columns in a tile, at least, where a column's points lie apart.


class Weights(NamedTuple):
    """`exp(-iπ (slope * k + offset) / period)` for each k, and times `gain` at each of `ends`."""

    ends: tuple[int, ...] = ()
    gain: float = 1
    slope: float = 0
    offset: float = 0
    period: int = 1

    def table(self, count: int) -> Any:
        values = np.exp(-1j * np.pi / self.period * (self.slope * np.arange(count) + self.offset))
        values[[end for end in self.ends if end < count]] *= self.gain
        return values


class Form(NamedTuple):
    """A DFT of `n` points, of which the first `have` are given and the first `keep` are wanted."""

    n: int
    have: int
    keep: int
    inverse: bool = False
    before: Weights | None = None
    after: Weights | None = None


class _Pass(NamedTuple):
    radix: int
    table: ndarray
    order: ndarray
    settings: bytes


class _Chain(NamedTuple):
    """The passes of a form whose length has only small factors."""

    form: Form
    passes: list[_Pass]


def transform(a: ndarray, axis: int, form: Form, scale: float, real_out: bool = False) -> ndarray:
    """`a` has 32-bit or 64-bit floats, real or complex. The result is new, and in C's order."""
    real, inner = dtypes.real_of(a.dtype), math.prod(a.shape[axis + 1 :])
    *others, last = _kept_plan(a._context, real, form, inner == 1)
    a = copying.dense(a)
    for chain in others:
        a = _run(a, axis, chain, 1, False)
    return _run(a, axis, last, scale, real_out)


def fast_length(target: int, primes: tuple[int, ...] = (2, 3, 5, 7)) -> int:
    """The least product of `primes`, the first of which is 2, that is at least `target`."""
    odds = [1]
    for prime in primes[1:]:
        for odd in odds:  # It reaches those that it appends.
            if odd < target:
                odds.append(odd * prime)
    return min(odd << (-(-target // odd) - 1).bit_length() for odd in odds)


class _Tiling(NamedTuple):
    built: Built
    lanes: int
    points: int


@functools.cache
def _tiling(here: Context, real: DType) -> _Tiling:
    room = min(here.abilities.local_memory // 2, 2**18 if here.serial else 2**15)
    points = _power_below(room // (2 * real.itemsize))
    lanes = 32 // real.itemsize if here.serial else 1
    built = _kernel.PASS.on(
        here,
        1 if here.serial else 256,
        R=real,
        C=_complex(real),
        SCALAR=spelling.value(real),
        LANES=lanes,
        TILE=points,
    )
    return _Tiling(built, lanes, points)


def _complex(real: DType) -> DType:
    return np.dtype(f"c{2 * real.itemsize}")


def _power_below(number: int) -> int:
    return 1 << (max(1, number).bit_length() - 1)


def _run(a: ndarray, axis: int, chain: _Chain, scale: float, real_out: bool) -> ndarray:
    here, real, form = a._context, dtypes.real_of(a.dtype), chain.form
    built, lanes, points = _tiling(here, real)
    front, back = a.shape[:axis], a.shape[axis + 1 :]
    stride = inner = math.prod(back)
    for step in chain.passes:
        first, last = step is chain.passes[0], step is chain.passes[-1]
        have, keep = form.have if first else form.n, form.keep if last else form.n
        z = blank(here, (*front, keep, *back), real if last and real_out else _complex(real))
        lines = math.prod(front) * inner * (form.n // step.radix)
        # A CPU's tile should fit its first cache, and a GPU needs many groups.
        wanted = min(_kernel.MOST_COLUMNS, min(points, 4096) // step.radix, 2 * lines - 1)
        columns = max(lanes, _power_below(wanted))
        geometry = packed((
            lines, inner, stride, a.shape[axis] * inner, have * inner, keep * inner, columns,
            a.dtype == real, z.dtype == real, first and form.inverse, last and form.inverse,
        ))  # fmt: skip
        built.launch(
            -(-lines // columns), a, z, step.table, step.order, scale if last else 1,
            step.settings, geometry,
        )  # fmt: skip
        a, stride = z, stride * step.radix
    return a


def _kept_plan(here: Context, real: DType, form: Form, rows: bool) -> list[_Chain]:
    cache, key = _cache.of(here), (real, form, rows)
    chains: list[_Chain] | None = cache._find(key)
    if chains is None:
        chains = _plan(here, real, form, rows)
        passes = [step for chain in chains for step in chain.passes]
        cache._keep(key, chains, sum(step.table.nbytes + step.order.nbytes for step in passes))
    return chains


def _plan(here: Context, real: DType, form: Form, rows: bool) -> list[_Chain]:
    """`rows` says that the points of a line are neighbours in memory."""
    before = None if form.before is None else form.before.table(form.have)
    after = None if form.after is None else form.after.table(form.keep)
    chain = functools.partial(_chain, here, real, rows)
    if _factors(form.n) is not None:
        return [chain(form, before, after)]
    # Bluestein: jk = (j² + k² - (k - j)²) / 2, which makes the DFT a convolution with a chirp.
    have = max(1, form.have)
    m, k = fast_length(have + form.keep - 1), np.arange(max(have, form.keep), dtype=np.uint64)
    chirp = np.exp((1j if form.inverse else -1j) * np.pi / form.n * (k * k % (2 * form.n)))
    wrapped = np.zeros(m, complex)
    wrapped[: form.keep] = chirp[: form.keep].conj()
    wrapped[m - have + 1 :] = chirp[have - 1 : 0 : -1].conj()
    before = chirp[: form.have] * (1 if before is None else before)
    after = chirp[: form.keep] * (1 if after is None else after)
    return [
        chain(Form(m, form.have, m), before, np.fft.fft(wrapped) / m),
        chain(Form(m, m, form.keep, inverse=True), None, after),
    ]


def _factors(n: int) -> list[int] | None:
    """From the largest, or None if one is too large."""
    found = []
    for factor in range(2, _kernel.LARGEST_PRIME + 1):
        while n % factor == 0:
            found.append(factor)
            n //= factor
    return found[::-1] if n == 1 else None


def _radices(n: int, most: int) -> list[int]:
    """As few as may be, and about equal."""
    radices = [n]
    while max(radices) > most:
        radices = [1] * (len(radices) + 1)
        for factor in _factors(n) or ():
            radices[radices.index(min(radices))] *= factor
    return radices


def _chain(here: Context, real: DType, rows: bool, form: Form, before: Any, after: Any) -> _Chain:
    _, lanes, points = _tiling(here, real)
    fits = rows and form.n * lanes <= points
    radices = [form.n] if fits else _radices(form.n, points // _NEIGHBOURS)
    passes, length = [], form.n
    for radix in radices:
        passes.append(_pass(here, real, length, radix, before, after if length == radix else None))
        length, before = length // radix, None
    return _Chain(form, passes)


def _pass(here: Context, real: DType, length: int, radix: int, before: Any, after: Any) -> _Pass:
    twos = (radix & -radix).bit_length() - 1
    stages = [8] * (twos // 3) + [[], [2], [4]][twos % 3] + (_factors(radix >> twos) or [])
    fine_bits = length.bit_length() // 2
    parts = [_roots(np.arange(radix), radix), before, after, None, None]
    if radix < length:
        parts[3] = _roots(np.arange(0, length, 1 << fine_bits), length)
        parts[4] = np.expm1(-2j * np.pi / length * np.arange(1 << fine_bits))
    ends = np.cumsum([0 if part is None else len(part) for part in parts]).tolist()
    starts = [0 if part is None else end for part, end in zip(parts[1:], ends, strict=False)]
    table = np.concatenate([part for part in parts if part is not None], dtype=_complex(real))
    # Stages in place leave each point at its index with the digits reversed.
    order = np.arange(radix, dtype=np.int32).reshape(stages).T.ravel()
    digits = int.from_bytes(bytes(stages), "little")
    return _Pass(
        radix,
        cp.asarray(table, device=here),
        cp.asarray(order, device=here),
        packed((radix, digits, length // radix, fine_bits, *starts)),
    )


def _roots(k: Any, n: int) -> Any:
    """`exp(-2πi k / n)`, exact at each quarter of a turn."""
    quarters = (8 * k + n) // (2 * n)
    remainder = np.exp(-0.5j * np.pi / n * (4 * k - quarters * n))
    return np.array([1, -1j, -1, 1j])[quarters % 4] * remainder
