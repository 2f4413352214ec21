"""Products that reuse too little to be worth a tile: each element of the result is its own sum.

These are products with a vector, and batches of tiny matrices. Memory bounds their speed, so each
kernel reads along whichever axis is contiguous.
"""

from ringway.array._products.problem import Launch, Problem, kernel, up

_SMALLEST_TASK = 2**16  # Multiplications. Below this, a second core costs more than it saves.
_STRIP = 2048
_PARTS_BYTES = 2**24

# A task takes `run` elements in a row. Where `a` is contiguous along axis 0, it sums a strip of
# them together.
_SERIAL = kernel(
    "dots",
    "int64 run, int64 strips",
    """
long task = get_group_id(0);
const long part = take(&task, parts), end = min((task + 1) * run, size);
for (long next = task * run; next < end;) {
    long rest = next;
    long first = take(&rest, LENGTH(0)), row = take(&rest, LENGTH(1));
    LOCATE(2, rest, part)
    PLAIN for (; row < LENGTH(1) && next < end; row++, first = 0) {
        const long last = min(LENGTH(0), first + end - next);
        global const STORED* x = a + a_at + row * A_STEP(1);
        global const STORED* y = b + b_at + row * B_STEP(1);
        global T* z = c + c_at + row * C_STEP(1);
        next += last - first;
        while (strips && first + WIDTH <= last) {
            const int count = min((long)STRIP, last - first) / WIDTH;
            union { WIDE wide[STRIP / WIDTH]; T numbers[STRIP]; } sums;
            strip(sums.wide, count, x + first, a_inner, y + first * B_STEP(0), b_inner, B_STEP(0),
                  terms, conjugated);
            PLAIN for (int j = 0; j < count * WIDTH; j++)
                finish(z + (first + j) * C_STEP(0), sums.numbers[j], alpha, beta);
            first += count * WIDTH;
        }
        T sums[4];
        PLAIN for (; first < last; first += 4) {
            const int count = min(4L, last - first);
            four_sums(sums, count, x + first * A_STEP(0), A_STEP(0), a_inner, y + first * B_STEP(0),
                      B_STEP(0), b_inner, terms, conjugated);
            UNROLL for (int j = 0; j < 4; j++)
                if (j < count) finish(z + (first + j) * C_STEP(0), sums[j], alpha, beta);
        }
    }
}
""",
    """
#if COMPLEX
#define WIDTH 1
#define WIDE T
#define TERMS(from, conjugated) term(from, 0, conjugated)
#else
#define WIDTH 8
#define WIDE JOIN(REAL, 8)
#define TERMS(from, conjugated) LOAD(8, from)
#endif

INLINE T total(WIDE all) {
#if COMPLEX
    return all;
#else
    const JOIN(REAL, 4) four = all.lo + all.hi;
    return (four.x + four.z) + (four.y + four.w);
#endif
}

// Up to four sums, `x_next` and `y_next` apart. An addition must wait for the last one to the same
// sum, so four go on at once. Where there is only one, those are its quarters.
INLINE void four_sums(T* sums, const int count, global const STORED* x, const long x_next,
                      const long x_step, global const STORED* y, const long y_next,
                      const long y_step, const long terms, const int conjugated) {
    const long quarter = count == 1 ? terms / 4 : 0, each = count == 1 ? quarter : terms;
    global const STORED *xs[4], *ys[4];
    UNROLL for (int j = 0; j < 4; j++) {
        xs[j] = x + min(j, count - 1) * x_next + j * quarter * x_step;
        ys[j] = y + min(j, count - 1) * y_next + j * quarter * y_step;
        sums[j] = zero<T>();
    }
    long k = 0;
    if (x_step == 1 && y_step == 1 && each >= WIDTH) {
        WIDE wide[4] = {(WIDE)(0), (WIDE)(0), (WIDE)(0), (WIDE)(0)};
        PLAIN for (; k + WIDTH <= each; k += WIDTH)
            UNROLL for (int j = 0; j < 4; j++)
                wide[j] = add_product(wide[j], TERMS(xs[j] + k, conjugated & 1),
                                      TERMS(ys[j] + k, conjugated & 2));
        UNROLL for (int j = 0; j < 4; j++) sums[j] = total(wide[j]);
    }
    PLAIN for (; k < each; k++)
        UNROLL for (int j = 0; j < 4; j++)
            sums[j] = add_product(sums[j], term(xs[j], k * x_step, conjugated & 1),
                                  term(ys[j], k * y_step, conjugated & 2));
    if (count > 1) return;
    sums[0] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    PLAIN for (k = 4 * quarter; k < terms; k++)
        sums[0] = add_product(sums[0], term(x, k * x_step, conjugated & 1),
                              term(y, k * y_step, conjugated & 2));
}

// `y` moves along the strip with `x`, or stands still.
INLINE void strip(WIDE* sums, const int count, global const STORED* x, const long x_step,
                  global const STORED* y, const long y_step, const long y_moves, const long terms,
                  const int conjugated) {
    PLAIN for (int j = 0; j < count; j++) sums[j] = (WIDE)(0);
    long k = 0;
    PLAIN for (; !y_moves && k + 8 <= terms; k += 8) {
        T factors[8];
        UNROLL for (int i = 0; i < 8; i++) factors[i] = term(y, (k + i) * y_step, conjugated & 2);
        PLAIN for (int j = 0; j < count; j++) {
            WIDE sum = (WIDE)(0);
            UNROLL for (int i = 0; i < 8; i++)
                sum = add_product(sum, TERMS(x + (k + i) * x_step + j * WIDTH, conjugated & 1),
                                  factors[i]);
            sums[j] += sum;
        }
    }
    PLAIN for (; k < terms; k++)
        PLAIN for (int j = 0; j < count; j++) {
            const WIDE factor = y_moves ? TERMS(y + k * y_step + j * WIDTH, conjugated & 2)
                                        : (WIDE)(term(y, k * y_step, conjugated & 2));
            sums[j] = add_product(sums[j], TERMS(x + k * x_step + j * WIDTH, conjugated & 1),
                                  factor);
        }
}
""",
)

# A team of items shares each sum. `apart` is the distance between its members within the group.
_PARALLEL = kernel(
    "dots",
    "int64 team, int64 apart",
    """
local T shares[GROUP];
const int item = get_local_id(0), members = team, gap = apart, member = item / gap % members;
long rest = get_group_id(0);
const long part = take(&rest, parts);
rest = rest * (GROUP / members) + item / (gap * members) * gap + item % gap;
const bool within = rest < size;
LOCATE(0, rest, part)
T sum = zero<T>();
if (within)
    for (long k = member; k < terms; k += members)
        sum = add_product(sum, term(a, a_at + k * a_inner, conjugated & 1),
                          term(b, b_at + k * b_inner, conjugated & 2));
for (int rest_of_team = members / 2; rest_of_team; rest_of_team /= 2) {
    if (member >= rest_of_team && member < 2 * rest_of_team) shares[item] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (member < rest_of_team) sum += shares[item + rest_of_team * gap];
}
if (within && !member) finish(c + c_at, sum, alpha, beta);
""",
)


def plan(problem: Problem) -> Launch:
    if not problem.inner.a == problem.inner.b == 1:
        problem = _contiguous_first(problem)
    return _serial(problem) if problem.here.serial else _parallel(problem)


def _contiguous_first(problem: Problem) -> Problem:
    """If an operand is contiguous along a long axis of the result, those are `a` and axis 0."""
    axes = problem.axes
    fit = [k for k, axis in enumerate(axes) if {axis.a, axis.b} - {0} == {1} and axis.length >= 8]
    if not fit:
        return problem
    first = max(fit, key=lambda k: axes[k].length)
    problem = problem._replace(axes=(axes[first], *axes[:first], *axes[first + 1 :]))
    return problem if axes[first].a else problem.swapped()


def _serial(problem: Problem) -> Launch:
    first, inner, size = problem.axes[0], problem.inner, problem.size
    strips = first.a == 1 and first.b in (0, 1) and not inner.a == inner.b == 1
    tasks = min(4 * problem.here.abilities.compute_units, up(size * inner.length, _SMALLEST_TASK))
    run = max(_STRIP if strips else 4, up(size, max(1, tasks)))
    parts = _parts(problem, tasks // up(size, run), 64, 2**16)
    built = problem.build(_SERIAL, STRIP=_STRIP)
    return problem.launch(built, up(size, run), _span(problem, parts), run, int(strips))


def _parallel(problem: Problem) -> Launch:
    first, inner, size = problem.axes[0], problem.inner, problem.size
    built = problem.build(_PARALLEL, 256)
    busy = 8 * built.group * problem.here.abilities.compute_units
    along = size == 1 or max(abs(inner.a), abs(inner.b)) <= max(abs(first.a), abs(first.b))
    # Neighbours share a sum if its terms are neighbours, and otherwise take neighbouring sums.
    wanted = max(32, busy // size) if along else min(busy // size, built.group // min(size, 32))
    team = 1 << (max(1, min(wanted, built.group, inner.length // 4)).bit_length() - 1)
    groups = up(size, built.group // team)
    parts = _parts(problem, min(256, busy // (groups * built.group)), 16 * team, 4096 * team)
    apart = 1 if along else built.group // team
    return problem.launch(built, groups, _span(problem, parts), team, apart)


def _parts(problem: Problem, wanted: int, shortest: int, longest: int) -> int:
    """A sum is cut to give each core work, and to bound the error of its rounding."""
    terms = problem.inner.length
    parts = max(min(wanted, terms // shortest), up(terms, longest))
    return max(1, min(parts, _PARTS_BYTES // (problem.size * problem.summed.itemsize)))


def _span(problem: Problem, parts: int) -> int:
    return max(1, up(problem.inner.length, 32 * parts)) * 32
