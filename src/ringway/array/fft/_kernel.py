"""The one kernel of every transform: a pass of Stockham's algorithm, with a large radix.

The data is `[outer][radix][span]`, and each of its `outer * span` columns takes a DFT of `radix`
points. A group copies some neighbouring columns into a tile of local memory, and transforms them
there in place, in stages of small radices. On a CPU the group is one item, and a vector holds LANES
columns. The column `p * stride + q` puts its point `j` at `(p * radix + j) * stride + q`, times the
twiddle `p * j`. The next pass has `radix` times the stride, and after the last all is in order.

Padding, truncation, real input and output, and weights on either side cost no pass of their own.
"""

from ringway.array._kernels.kernel import Kernel

MOST_COLUMNS = 64
LARGEST_PRIME = 31

_PREAMBLE = """
#define PASTED(a, b) a##b
#define JOINED(a, b) PASTED(a, b)
#define EVERY_LANE _Pragma("unroll") for (uint l = 0; l < LANES; l++)
#if LANES == 1
typedef R V;
#define GATHERED(each) z_of(each[0].x, each[0].y)
#define SCATTER(z, each) each[0] = (C)(z.x, z.y)
#else
typedef JOINED(SCALAR, LANES) V;
#if LANES == 4
#define PARTS(e, part) (V)(e[0].part, e[1].part, e[2].part, e[3].part)
#else
#define PARTS(e, part) \\
    (V)(e[0].part, e[1].part, e[2].part, e[3].part, e[4].part, e[5].part, e[6].part, e[7].part)
#endif
#define GATHERED(each) z_of(PARTS(each, x), PARTS(each, y))
#define SCATTER(z, each) EVERY_LANE each[l] = (C)(((R*)&z.x)[l], ((R*)&z.y)[l])
#endif
#if GROUP == 1
#define MEET
#else
#define MEET barrier(CLK_LOCAL_MEM_FENCE)
#endif

// Gaps keep points that lie a power of two apart in different banks of a GPU's local memory.
#define SKEWED(k) (GROUP == 1 ? (k) : (k) + (k) / 16 + (k) / 256)
#define SLOT(k) tile[SKEWED(k)]

typedef struct { V x, y; } Z;
static inline Z z_of(V x, V y) { Z z = {x, y}; return z; }
static inline Z sum(Z a, Z b) { return z_of(a.x + b.x, a.y + b.y); }
static inline Z less(Z a, Z b) { return z_of(a.x - b.x, a.y - b.y); }
static inline Z over_i(Z a) { return z_of(a.y, -a.x); }
static inline Z more(Z a, Z b, R w) { return z_of(a.x + b.x * w, a.y + b.y * w); }
static inline Z turned(Z a, C w) { return z_of(a.x * w.x - a.y * w.y, a.x * w.y + a.y * w.x); }
static inline Z product(Z a, Z b) { return z_of(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }

#define TWO(a, b) { const Z t = less(a, b); a = sum(a, b); b = t; }
#define FOUR(a, b, c, d) { \\
    TWO(a, c) TWO(b, d) d = over_i(d); TWO(a, b) TWO(c, d) const Z t = b; b = c; c = t; }

// Neighbouring items take neighbouring values of `a`.
#define EACH(a, a_count, b, b_count) \\
    for (uint wide = min((uint)GROUP, 1u << 32 - clz((uint)(a_count) - 1)), b = me / wide; \\
         b < (b_count); b += GROUP / wide) \\
        for (uint a = me % wide; a < (a_count); a += wide)
"""

# From v to y. `table[k * whole]` is the kth of this stage's roots of unity.
_BUTTERFLIES = {
    2: "y[0] = sum(v[0], v[1]); y[1] = less(v[0], v[1]);",
    4: "FOUR(v[0], v[1], v[2], v[3]) y[0] = v[0]; y[1] = v[1]; y[2] = v[2]; y[3] = v[3];",
    8: """FOUR(v[0], v[2], v[4], v[6]) FOUR(v[1], v[3], v[5], v[7])
        const R h = table[whole].x;
        v[3] = z_of((v[3].x + v[3].y) * h, (v[3].y - v[3].x) * h);
        v[5] = over_i(v[5]);
        v[7] = z_of((v[7].y - v[7].x) * h, (v[7].x + v[7].y) * -h);
        FOR (uint k = 0; k < 4; k++)
            y[k] = sum(v[2 * k], v[2 * k + 1]), y[k + 4] = less(v[2 * k], v[2 * k + 1]);""",
}
_ODD = """y[0] = v[0];
        FOR (uint k = 1; k <= r / 2; k++) { TWO(v[k], v[r - k]) y[0] = sum(y[0], v[k]); }
        FOR (uint j = 1; j <= r / 2; j++) {
            Z even = v[0], odd = z_of(0, 0);
            uint turn = 0;
            FOR (uint k = 1; k <= r / 2; k++) {
                turn += turn + j < r ? j : j - r;
                const C w = table[turn * whole];
                even = more(even, v[k], w.x), odd = more(odd, v[r - k], w.y);
            }
            y[j] = less(even, over_i(odd)), y[r - j] = sum(even, over_i(odd));
        }"""


def _stage(radix: int | None) -> str:
    """With None, for any odd radix, in loops that are not unrolled."""
    text = f"""{f"case {radix}" if radix else "default"}:
    for (uint work = me; work < whole * vectors; work += GROUP) {{
        const uint r = {radix or "small"}, b = work >> 31 - clz(vectors);
        const uint block = mul_hi(2 * b, per_gap), p = b - block * gap;
        const uint at = (block * length + p) * vectors + (work & vectors - 1), step = gap * vectors;
        Z v[{radix or LARGEST_PRIME}], y[{radix or LARGEST_PRIME}];
        FOR (uint k = 0; k < r; k++) v[k] = SLOT(at + k * step);
        {_BUTTERFLIES.get(radix or 0, _ODD)}
        if (gap > 1) {{ FOR (uint j = 1; j < r; j++) y[j] = turned(y[j], table[blocks * p * j]); }}
        FOR (uint j = 0; j < r; j++) SLOT(at + j * step) = y[j];
    }}
    break;
    """
    return text.replace("FOR", "\n#pragma unroll\nfor" if radix else "for")


_LOAD = """{
    C each[LANES];
#define READ(value) EVERY_LANE { \\
        const long c = vector * LANES + l, at = first_in[c] + span * k; \\
        each[l] = at < end_in[c] ? value : 0; }
    if (real_in) { READ((C)(x[at], 0)) } else { READ(((global C*)x)[at]) }
    Z v = GATHERED(each);
    if (before) {
        READ(table[before + ps[c] + rest * k])
        v = product(v, GATHERED(each));
    }
    SLOT(k * vectors + vector) = z_of(v.x, v.y * sign_in);
}"""

# A twiddle is `coarse * (1 + fine)`, from two short tables. That rounds hardly more than one.
_STORE = """{
    C each[LANES];
    Z v = SLOT(order[j] * vectors + vector);
    v = z_of(v.x * scale, v.y * (sign_out * scale));
    if (coarse) {
        EVERY_LANE each[l] = table[coarse + (ps[vector * LANES + l] * j >> fine_bits)];
        const Z w = GATHERED(each);
        EVERY_LANE each[l] = table[fine + (ps[vector * LANES + l] * j & (1 << fine_bits) - 1)];
        v = product(v, sum(w, product(w, GATHERED(each))));
    }
#define IF_KEPT(statement) EVERY_LANE { \\
        const long c = vector * LANES + l, at = first_out[c] + stride * j; \\
        if (at < end_out[c]) statement; }
    if (after) {
        EVERY_LANE each[l] = 0;
        IF_KEPT(each[l] = table[after + places[c] + done * j])
        v = product(v, GATHERED(each));
    }
    SCATTER(v, each);
    if (real_out) { IF_KEPT(z[at] = each[l].x) } else { IF_KEPT(((global C*)z)[at] = each[l]) }
}"""

# Fixed for a length. `stages` has a small radix in each byte, as Oclgrind misreads a switch on
# fewer bits. The last four are places in `table`, or 0 where it has no such part.
SETTINGS = ("radix", "stages", "rest", "fine_bits", "before", "after", "coarse", "fine")
# Elements for each outer index: `pitch` lie in `x`, of which `have` are read; `keep` are written.
GEOMETRY = (
    *("lines", "inner", "stride", "pitch", "have", "keep", "column_count"),
    *("real_in", "real_out", "flip_in", "flip_out"),
)
_NAMES = ", ".join(
    f"{name} = {group}[{place}]"
    for group, names in (("settings", SETTINGS), ("geometry", GEOMETRY))
    for place, name in enumerate(names)
)

PASS = Kernel(
    "fft_pass",
    "raw R x, raw R z, raw C table, raw int32 order, R scale, "
    f"int64 settings[{len(SETTINGS)}], int64 geometry[{len(GEOMETRY)}]",
    f"""
local Z tile[SKEWED(TILE / LANES)];
local long first_in[{MOST_COLUMNS}], end_in[{MOST_COLUMNS}], ps[{MOST_COLUMNS}];
local long first_out[{MOST_COLUMNS}], end_out[{MOST_COLUMNS}], places[{MOST_COLUMNS}];
const long {_NAMES}, span = stride * rest, done = stride / inner;
const uint me = GROUP == 1 ? 0 : get_local_id(0), columns = column_count, vectors = columns / LANES;
const R sign_in = flip_in ? -1 : 1, sign_out = flip_out ? -1 : 1;

for (uint c = me; c < columns; c += GROUP) {{
    const long line = get_group_id(0) * columns + c, outer = line / span, t = line - outer * span;
    const long p = t / stride, q = t - p * stride;
    first_in[c] = outer * pitch + t, end_in[c] = line < lines ? outer * pitch + have : 0;
    first_out[c] = outer * keep + p * radix * stride + q;
    end_out[c] = line < lines ? outer * keep + keep : 0;
    ps[c] = p, places[c] = after ? q / inner : 0;
}}
MEET;
if (GROUP > 1 && span == 1) {{ EACH(k, radix, vector, vectors) {_LOAD} }}
else {{ EACH(vector, vectors, k, radix) {_LOAD} }}
MEET;
for (uint stage = 0, length = radix; length > 1; stage++) {{
    const uint small = (uchar)(stages >> 8 * stage);
    const uint gap = length / small, per_gap = 0x7FFFFFFFu / gap + 1;
    const uint whole = (uint)radix / small, blocks = (uint)radix / length;
    switch (small) {{
    {"".join(_stage(radix) for radix in (2, 3, 4, 5, 7, 8, None))}
    }}
    length = gap;
    MEET;
}}
if (GROUP > 1 && stride == 1) {{ EACH(j, radix, vector, vectors) {_STORE} }}
else {{ EACH(vector, vectors, j, radix) {_STORE} }}
""",
    _PREAMBLE,
)
