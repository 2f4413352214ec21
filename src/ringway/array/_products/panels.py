"""Matrix products on a CPU: packed panels, and a tile of sums that stays in registers.

Axis 0 is the result's columns, and axis 1 its rows. A task is a range of each. For every `DEPTH`
terms it packs its columns of `b`, which then stay in the second cache, and its rows of `a` a few
at a time. Packing undoes every stride, transposition and conversion, so one loop serves them all.
It happens within the task, so a product is one launch, and threads share nothing that they write.

A complex row of `a` counts as two real ones, and the two halves of each sum are joined at the end.
"""

from ringway.array._base import dtypes
from ringway.array._products.problem import Launch, Problem, kernel, up

_B_BYTES = 256 * 1024  # Half of a small second cache.
_DEPTH_BYTES = 1024
_A_PANELS = 8
_SMALLEST_TASK = 2**20  # Multiplications. Below this, a second core costs more than it saves.

_PACK = """
#define VECTOR JOIN(REAL, LANES)
#define EIGHT JOIN(REAL, 8)
#define PARTS (1 + COMPLEX)
#define TILE_ROWS (HEIGHT / PARTS)
#define TILE_COLUMNS (2 * LANES / PARTS)
// Eight elements are stored at once, so a narrower panel spills into the slack after it.
#define PANEL(width) (DEPTH * (width) + 16)

// Each round interleaves pairs of vectors, in the ways that a CPU does with one instruction.
INLINE void transpose(EIGHT* v) {
    EIGHT s[8], t[8];
    UNROLL for (int i = 0; i < 8; i += 2) {
        const EIGHT x = v[i], y = v[i + 1];
        s[i] = (EIGHT)(x.s0, y.s0, x.s1, y.s1, x.s4, y.s4, x.s5, y.s5);
        s[i + 1] = (EIGHT)(x.s2, y.s2, x.s3, y.s3, x.s6, y.s6, x.s7, y.s7);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        const EIGHT x = s[i / 2 * 4 + i % 2], y = s[i / 2 * 4 + i % 2 + 2];
        t[2 * i] = (EIGHT)(x.s01, y.s01, x.s45, y.s45);
        t[2 * i + 1] = (EIGHT)(x.s23, y.s23, x.s67, y.s67);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        v[i] = (EIGHT)(t[i].lo, t[i + 4].lo);
        v[i + 4] = (EIGHT)(t[i].hi, t[i + 4].hi);
    }
}

// Copy `count` lines into panels of `width` lines, term by term. What pads the last is unused.
INLINE void pack(local T* to, const int width, global const STORED* from, const int count,
                 const long across, const int depth, const long along, const int conjugated) {
    const int panels = (count + width - 1) / width;
    int done = 0, whole = 0;
#if !COMPLEX
    if (across == 1) {
        whole = (count - max(0, 8 - width)) / width;
        PLAIN for (int k = 0; k < depth; k++)
            PLAIN for (int p = 0; p < whole; p++)
                UNROLL for (int i = 0; i < width; i += 8)
                    vstore8(LOAD(8, from + k * along + p * width + i), 0,
                            to + p * PANEL(width) + k * width + i);
    } else if (along == 1) {
        done = depth / 8 * 8;
        PLAIN for (int p = 0; p < panels; p++)
            PLAIN for (int i = 0; i < width; i += 8)
                PLAIN for (int k = 0; k < done; k += 8) {
                    EIGHT v[8];
                    UNROLL for (int j = 0; j < 8; j++) {
                        const int line = min(p * width + i + min(j, width - 1), count - 1);
                        v[j] = LOAD(8, from + line * across + k);
                    }
                    transpose(v);
                    UNROLL for (int j = 0; j < 8; j++)
                        vstore8(v[j], 0, to + p * PANEL(width) + (k + j) * width + i);
                }
    }
#endif
    PLAIN for (int p = max(whole, 0); p < panels; p++)
        PLAIN for (int i = 0; i < width; i += 8) {
            const int first = p * width + i, lines = min(width - i, count - first);
            local T* into = to + p * PANEL(width) + i;
            PLAIN for (int k = done; k < depth; k++) {
                global const STORED* at = from + first * across + k * along;
#if !COMPLEX
                if (lines <= 0 || (across == 1 && first + 8 <= count)) {
                    vstore8(lines > 0 ? LOAD(8, at) : (EIGHT)(0), 0, into + k * width);
                    continue;
                }
#endif
                UNROLL for (int j = 0; j < min(width, 8); j++)
                    into[k * width + j] = j < lines ? term(at, j * across, conjugated) : zero<T>();
            }
        }
}

// One tile, of which `rows` and `columns` lie within the result.
INLINE void multiply(local const R* x, local const VECTOR* y, const int depth, global T* to,
                     const int rows, const long down, const int columns, const long across,
                     const T alpha, const T beta) {
    VECTOR sums[HEIGHT][2];
    UNROLL for (int i = 0; i < HEIGHT; i++) sums[i][0] = sums[i][1] = 0;
    _Pragma("unroll 4") for (int k = 0; k < depth; k++, x += HEIGHT, y += 2)
        UNROLL for (int i = 0; i < HEIGHT; i++) {
            sums[i][0] += x[i] * y[0];
            sums[i][1] += x[i] * y[1];
        }
    int done = 0;
#if !COMPLEX
    UNROLL for (int j = 0; j < 2; j++) if (across == 1 && columns >= (j + 1) * LANES) {
        UNROLL for (int i = 0; i < HEIGHT; i++) if (i < rows) {
            VECTOR sum = alpha * sums[i][j];
            if (beta != 0) sum += beta * JOIN(vload, LANES)(j, to + i * down);
            JOIN(vstore, LANES)(sum, j, to + i * down);
        }
        done += LANES;
    }
    if (done >= min(columns, TILE_COLUMNS)) return;
#endif
    union { VECTOR vectors[HEIGHT][2]; T numbers[HEIGHT][TILE_COLUMNS]; } tile;
    UNROLL for (int i = 0; i < HEIGHT; i++)
        UNROLL for (int j = 0; j < 2; j++) tile.vectors[i][j] = sums[i][j];
    PLAIN for (int i = 0; i < min(rows, TILE_ROWS); i++)
        PLAIN for (int j = done; j < min(columns, TILE_COLUMNS); j++) {
            T sum = tile.numbers[PARTS * i][j];
#if COMPLEX
            sum += (T)(-tile.numbers[2 * i + 1][j].y, tile.numbers[2 * i + 1][j].x);
#endif
            finish(to + i * down + j * across, sum, alpha, beta);
        }
}
"""

_PANELS = kernel(
    "panels",
    "int64 task_rows, int64 task_columns",
    """
local T a_panels[A_PANELS * PANEL(TILE_ROWS)];
local T b_panels[B_PANELS * PANEL(TILE_COLUMNS)] __attribute__((aligned(64)));
long rest = get_group_id(0);
const long left = take(&rest, (LENGTH(0) + task_columns - 1) / task_columns) * task_columns;
const long top = take(&rest, (LENGTH(1) + task_rows - 1) / task_rows) * task_rows;
const long part = take(&rest, parts), bottom = min(top + task_rows, LENGTH(1));
const int columns = min(task_columns, LENGTH(0) - left);
LOCATE(2, rest, part)
const long passes = (terms + DEPTH - 1) / DEPTH;
const long even = min((long)DEPTH, ((terms + passes - 1) / passes + 7) / 8 * 8);
for (long k = 0; k < terms; k += even) {
    const int depth = min(even, terms - k);
    pack(b_panels, TILE_COLUMNS, b + b_at + left * B_STEP(0) + k * b_inner, columns, B_STEP(0),
         depth, b_inner, conjugated & 2);
    PLAIN for (long row = top; row < bottom; row += A_PANELS * TILE_ROWS) {
        const int rows = min((long)A_PANELS * TILE_ROWS, bottom - row);
        pack(a_panels, TILE_ROWS, a + a_at + row * A_STEP(1) + k * a_inner, rows, A_STEP(1),
             depth, a_inner, conjugated & 1);
        PLAIN for (int i = 0; i < rows; i += TILE_ROWS)
            PLAIN for (int j = 0; j < columns; j += TILE_COLUMNS)
                multiply((local R*)(a_panels + i / TILE_ROWS * PANEL(TILE_ROWS)),
                         (local VECTOR*)(b_panels + j / TILE_COLUMNS * PANEL(TILE_COLUMNS)), depth,
                         c + c_at + (row + i) * C_STEP(1) + (left + j) * C_STEP(0),
                         rows - i, C_STEP(1), columns - j, C_STEP(0), alpha, k ? one<T>() : beta);
    }
}
""",
    _PACK,
)


def plan(problem: Problem) -> Launch:
    abilities, summed = problem.here.abilities, problem.summed
    real = dtypes.real_of(summed).itemsize
    floats = min(16, max(4, abilities.vector_floats))
    # A tile is two vectors wide. AVX-512 has 32 registers for it, where others may have only 16.
    lanes, height = floats * 4 // real, 8 if floats == 16 else 6
    tile_rows, tile_columns = (n * real // summed.itemsize for n in (height, 2 * lanes))

    room = min(_B_BYTES, abilities.local_memory // 2)
    depth = min(_DEPTH_BYTES // 4, room // 1024 * 4)
    b_panels = room // (depth * tile_columns * summed.itemsize)
    a_panels = min(_A_PANELS, b_panels // 2)
    built = problem.build(
        _PANELS, LANES=lanes, HEIGHT=height, DEPTH=depth, A_PANELS=a_panels, B_PANELS=b_panels
    )

    n, m, k = problem.axes[0].length, problem.axes[1].length, problem.inner.length
    matrices = problem.size // (m * n)
    units = abilities.compute_units
    wanted = min(2 * units, up(problem.size * k, _SMALLEST_TASK))
    across, down, parts = up(n, b_panels * tile_columns), 1, 1
    while (tasks := matrices * across * down * parts) < wanted or (
        units < min(wanted, tasks) and tasks < 4 * units and tasks % units
    ):
        # Each cut packs one operand again, or stores the result again, so cut the longest side.
        _, side = max((n / across, "n"), (m / down, "m"), (k / parts / 8, "k"))
        across, down, parts = across + (side == "n"), down + (side == "m"), parts + (side == "k")
    rows = up(m, down * tile_rows) * tile_rows
    columns = up(n, across * tile_columns) * tile_columns
    groups = matrices * up(m, rows) * up(n, columns)
    return problem.launch(built, groups, up(k, parts), rows, columns)
