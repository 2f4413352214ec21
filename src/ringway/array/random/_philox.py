"""Philox4x32-10 (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3", 2011).

It turns a 64-bit key and a 128-bit counter into a block of four random words. The seed gives the
key. The counter holds the number of the call (48 bits), a position in the result (48 bits) and how
many blocks that position has used (32 bits). So no two values share a block, and the state is two
integers on the host.
"""

import threading
from typing import Any, Self

import numpy as np

from ringway.array._base.ndarray import ndarray
from ringway.array._kernels.kernel import Kernel
from ringway.array._namespace import Absent, present

# For LANES blocks at once. `F` is a float of BITS bits.
SOURCE = """
#define PASTED(a, b) a##b
#define JOINED(a, b) PASTED(a, b)
#if LANES == 1
#define ACROSS(name) name
#else
#define ACROSS(name) JOINED(name, LANES)
#endif
typedef ACROSS(uint) Word;
typedef ACROSS(ulong) Pair;
#define WIDENED ACROSS(convert_ulong)
#define NARROWED ACROSS(convert_uint)
typedef struct { Word a, b, c, d; } Block;

static inline Block philox(Block x, ulong key) {
    uint low = key, high = key >> 32;
    #pragma unroll
    for (int turn = 0; turn < 10; turn++, low += 0x9E3779B9u, high += 0xBB67AE85u) {
        const Pair p = WIDENED(x.a) * 0xD2511F53ul, q = WIDENED(x.c) * 0xCD9E8D57ul;
        x.a = NARROWED(q >> 32) ^ x.b ^ low;
        x.b = NARROWED(q);
        x.c = NARROWED(p >> 32) ^ x.d ^ high;
        x.d = NARROWED(p);
    }
    return x;
}

static inline Block counter(ulong call, Pair position) {
    const Word above = NARROWED(position >> 32) | (uint)(call >> 32 << 16);
    const Block x = {(Word)(0), NARROWED(position), above, (Word)((uint)call)};
    return x;
}

// BELOW_ONE lies in [0, 1). ABOVE_ZERO lies in (0, 1], and is finer near 0, where tails come from.
#if BITS == 64
typedef ACROSS(double) Real;
#define K(literal) literal
#define BELOW_ONE(bits) (ACROSS(convert_double)((bits) >> 11) * 0x1p-53)
#define ABOVE_ZERO(bits) (ACROSS(convert_double)((bits) | 1ul) * 0x1p-64)
#else
typedef ACROSS(float) Real;
#define K(literal) literal##f
#define BELOW_ONE(bits) (ACROSS(convert_float)((bits) >> 8) * 0x1p-24f)
#define ABOVE_ZERO(bits) (ACROSS(convert_float)((bits) | 1u) * 0x1p-32f)
#endif
#define PI K(3.14159265358979323846)
"""

# Uniform and normal values use every word of a block. Sixteen blocks fill a tile: first their first
# values, then their second. That suits a CPU's vectors and a GPU's neighbouring items alike.
_FILL = Kernel(
    "random_fill",
    "raw F z, int64 size, int64 key, int64 call, F shift, F scale, int64 run",
    """
#if LANES == 1
const Pair lane = 0;
#else
const Pair lane = (Pair)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
#endif
for (long turn = 0; turn < run; turn++) {
    const ulong block = (get_global_id(0) * run + turn) * LANES;
    const long first = block / 16 * (16 * 128 / BITS) + block % 16;
    if (first >= size) break;
    const Block x = philox(counter(call, block + lane), key);
#if BITS == 64
    const Pair bits[] = {WIDENED(x.a) << 32 | WIDENED(x.b), WIDENED(x.c) << 32 | WIDENED(x.d)};
#else
    const Word bits[] = {x.a, x.b, x.c, x.d};
#endif
    #pragma unroll
    for (int k = 0; k < 128 / BITS; k += 2) {
#if NORMAL  // Box and Muller's transform.
        const Real radius = sqrt(K(-2.0) * log(ABOVE_ZERO(bits[k])));
        const Real angle = K(2.0) * BELOW_ONE(bits[k + 1]);
        const Real u = radius * cospi(angle), v = radius * sinpi(angle);
#else
        const Real u = BELOW_ONE(bits[k]), v = BELOW_ONE(bits[k + 1]);
#endif
        put(shift + scale * u, z, first + 16 * k, size);
        put(shift + scale * v, z, first + 16 * k + 16, size);
    }
}""",
    SOURCE
    + """
static inline void put(Real values, global F* z, long at, long size) {
#if LANES == 1
    if (at < size) z[at] = values;
#else
    if (at + 16 <= size) { vstore16(values, 0, z + at); return; }
    F each[16];
    vstore16(values, 0, each);
    for (long k = at; k < size; k++) z[k] = each[k - at];
#endif
}""",
)


class BitGenerator:
    """A source of random bits, from a seed: None, integers, or NumPy's `SeedSequence`."""

    __module__ = "ringway.array.random"

    def __init__(self, seed: Any = None) -> None:
        if type(self) is BitGenerator:
            raise NotImplementedError("BitGenerator is a base class; use Philox4x3210")
        if isinstance(seed, ndarray):
            seed = seed.get()
        if isinstance(seed, np.ndarray):
            seed = seed.ravel().tolist()
        known = isinstance(seed, np.random.SeedSequence)
        self.seed_seq = seed if known else np.random.SeedSequence(seed)
        self.lock = threading.Lock()

    def spawn(self, n_children: int) -> list[Self]:
        """Generators that are independent of this one and of each other."""
        with self.lock:
            return [type(self)(seed) for seed in self.seed_seq.spawn(n_children)]

    def __getstate__(self) -> dict[str, Any]:
        with self.lock:
            return {name: value for name, value in vars(self).items() if name != "lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.Lock())


class Philox4x3210(BitGenerator):
    """Counter-based bits. It belongs to no device, and threads may share it."""

    __module__ = "ringway.array.random"
    __dir__ = present
    random_raw = Absent("use Generator.integers")

    def __init__(self, seed: Any = None, *, size: int = -1) -> None:
        """`size` is how many states CuPy keeps. One counter serves any number of values."""
        super().__init__(seed)
        self._key, self._calls = int(self.seed_seq.generate_state(1, np.uint64).view("i8")[0]), 0

    @property
    def state(self) -> dict[str, Any]:
        """All that decides the values to come. Assign it to go back."""
        with self.lock:
            return {"bit_generator": "Philox4x3210", "key": self._key, "calls": self._calls}

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        if not isinstance(state, dict) or state.get("bit_generator") != "Philox4x3210":
            raise ValueError(f"state must be that of a Philox4x3210, not {state!r}")
        with self.lock:
            self._key, self._calls = int(state["key"]), int(state["calls"])

    def _next_call(self) -> tuple[int, int]:
        """The key, and a number that no other call gets."""
        with self.lock:
            self._calls += 1
            return self._key, self._calls - 1


def fill(z: ndarray, bits: Philox4x3210, normal: bool, shift: Any, scale: Any) -> None:
    """`shift + scale * x` throughout a dense array, where x is standard uniform or normal."""
    here = z._context
    lanes, group, run = (16, 1, 256) if here.serial else (1, 256, 1)
    built = _FILL.on(here, group, F=z.dtype, BITS=8 * z.itemsize, LANES=lanes, NORMAL=normal)
    blocks = -(-z.nbytes // 256) * 16
    groups = built.groups_for(-(-blocks // (lanes * run)))
    built.launch(groups, z, z.size, *bits._next_call(), shift, scale, run)
