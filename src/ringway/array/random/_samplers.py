"""OpenCL C that draws one value from a position's own stream of blocks.

Each formula avoids the difference of two large numbers, so that it also holds in float32. Each loop
repeats while a test is true, so that NaN ends it. None is a do-while: after one of those, Mesa's
llvmpipe gives an item values from turns that only its neighbours took.
"""

from ringway.array.random import _philox

_STREAM = """
#define INLINED static inline __attribute__((always_inline))

// A block gives two pairs of words. `used` counts pairs.
typedef struct { ulong key, call, position, spare; uint used; } Stream;

static inline ulong2 pairs(ulong key, ulong call, ulong position, uint block) {
    Block x = counter(call, position);
    x.a = block;
    x = philox(x, key);
    return (ulong2)(upsample(x.a, x.b), upsample(x.c, x.d));
}

INLINED ulong pair(Stream* s) {
    if (s->used++ & 1) return s->spare;
    const ulong2 both = pairs(s->key, s->call, s->position, s->used / 2);
    s->spare = both.y;
    return both.x;
}

// From 0 to `most`, without bias (Lemire, 2019).
INLINED ulong up_to(Stream* s, ulong most) {
    const ulong count = most + 1;
    ulong bits = pair(s);
    if (!count) return bits;
    if (bits * count < count)
        for (const ulong surplus = -count % count; bits * count < surplus;) bits = pair(s);
    return mul_hi(bits, count);
}

#if BITS == 64
#define NEXT_BITS(s) pair(s)
#define LAST_BELOW_ONE (1 - 0x1p-53)
#define AS_BITS as_long
#define AS_F as_double
typedef long Bits;
#else
#define NEXT_BITS(s) (uint)(pair(s) >> 32)
#define LAST_BELOW_ONE (1 - 0x1p-24f)
#define AS_BITS as_int
#define AS_F as_float
typedef int Bits;
#endif
#define LN_2 K(0.6931471805599453)

// atanh(v) / v - 1, from the square of a v within 0.18 of 0.
INLINED F series(F square) {
    F sum = 0;
    #pragma unroll
    for (int odd = BITS == 64 ? 21 : 9; odd > 1; odd -= 2) sum = square * (sum + K(1.0) / odd);
    return sum;
}

// The log of a positive, normal number. PoCL's `log` takes longer than all the rest of a draw.
INLINED F ln(F x) {
    const Bits one = AS_BITS(K(1.0)), bits = AS_BITS(x), shift = BITS == 64 ? 52 : 23;
    const Bits power = (bits - AS_BITS(K(0.7071067811865476)) + one >> shift) - (one >> shift);
    const F m = AS_F(bits - (power << shift)), v = (m - 1) / (m + 1);
    return power * LN_2 + 2 * (v + v * series(v * v));
}

INLINED F uniform(Stream* s) { return BELOW_ONE(NEXT_BITS(s)); }
INLINED F inside(Stream* s) { return min(ABOVE_ZERO(NEXT_BITS(s)), LAST_BELOW_ONE); }
INLINED F exponential(Stream* s) { return -ln(inside(s)); }

INLINED F normal(Stream* s) {
    const F radius = sqrt(2 * exponential(s));
    return radius * cospi(2 * uniform(s));
}
"""

_CONTINUOUS = """
// t - log(1 + t)
static inline F excess(F t) {
    const F v = t / (2 + t);
    return fabs(v) > K(0.17) ? t - ln(1 + t) : v * (t - 2 * series(v * v));
}

// Marsaglia and Tsang, 2000.
static inline F gamma_from_one(Stream* s, F shape) {
    const F d = shape - K(1.0) / 3, c = rsqrt(9 * d);
    F t = 0;
    for (bool again = true; again;) {
        const F x = normal(s), u = inside(s);
        t = c * x;
        again = t <= -1 || (u > 1 - K(0.0331) * x * x * x * x
                            && ln(u) > x * x / 2 - d * (3 * excess(t) + t * t * (3 + t)));
    }
    return d * (1 + t) * (1 + t) * (1 + t);
}

static inline F gamma_of(Stream* s, F shape) {
    const F g = gamma_from_one(s, shape < 1 ? shape + 1 : shape);
    return shape < 1 ? g * exp(-exponential(s) / fabs(shape)) : g;
}

// With a small shape the value itself underflows.
static inline F log_gamma_of(Stream* s, F shape) {
    const F g = log(gamma_from_one(s, shape < 1 ? shape + 1 : shape));
    return shape < 1 ? g - exponential(s) / fabs(shape) : g;
}

// Best and Fisher's wrapped Cauchy envelope (1979), in half angles.
static inline F von_mises(Stream* s, F mu, F kappa) {
    const F least = K(0.5) + K(0.25) / (hypot(kappa, K(0.5)) + kappa);
    const F narrowing = sqrt(least / (least + 2 * kappa));
    F t = 0;
    for (bool again = true; again;) {
        t = narrowing * tan(PI * (inside(s) - K(0.5)));
        again = exponential(s) < excess(least - 1 + 2 * kappa * t * t / (1 + t * t));
    }
    const F angle = mu + 2 * atan(t);
    return angle - 2 * PI * rint(angle / (2 * PI));
}
"""

_DISCRETE = """
static inline long whole(F x) { return x < K(0x1p63) ? (long)x : LONG_MAX; }

// The log of the Poisson probability of k, where the mean is k + gap (Loader, 2000).
static inline F log_poisson(long k, F mean, F gap) {
    if (k == 0) return -mean;
    const F x = k, w = 1 / (x * x);
    if (k < 16) {
        F factorial = 1;
        for (int j = 2; j <= k; j++) factorial *= j;
        return x * ln(mean) - mean - ln(factorial);
    }
    const F stirling = (1 - w * (1 - w * (K(2.0) / 7 - w * K(3.0) / 14)) / 30) / (12 * x);
    return -x * excess(gap / x) - stirling - ln(2 * PI * x) / 2;
}

// Poisson, binomial and hypergeometric probabilities are each a product of 1, 2 or 4 Poisson ones,
// for counts that rise or fall with k: k, first - k, second - k, and last + k.
typedef struct { int cells; long first, second, last; F means[4]; } Table;

static inline F log_weight(const Table* t, long k, F gap) {
    const long counts[] = {k, t->first - k, t->second - k, t->last + k};
    F sum = 0;
    for (int c = 0; c < t->cells; c++)
        sum += log_poisson(counts[c], t->means[c], c % 3 ? -gap : gap);
    return sum;
}

// Stadlober's ratio of uniforms (1990). It counts from the mean, which may be too large for F to
// tell its neighbours apart.
static inline long ratio_of_uniforms(Stream* s, const Table* t, F variance, long most) {
    const long base = t->means[0];
    const F part = t->means[0] - base;
    const F width = K(1.7155277699214135) * sqrt(variance + K(0.5)) + K(0.8989161620588988);
    F peak = log_weight(t, base, part);
    if (base < most) peak = fmax(peak, log_weight(t, base + 1, part - 1));
    long step = 0;
    for (bool again = true; again;) {
        const F u = inside(s);
        const F x = part + K(0.5) + width * (uniform(s) - K(0.5)) / u;
        step = floor(clamp(x, K(-0x1p62), K(0x1p62)));
        again = step < -base || step > most - base
                || 2 * ln(u) > log_weight(t, base + step, part - step) - peak;
    }
    return base + step;
}

// For a mean below 10. Each probability is the last one times (rise - fall * k) / (k + 1).
static inline long by_inversion(Stream* s, F of_zero, F rise, F fall, long most) {
    long k = most + 1;
    while (k > most) {
        F u = uniform(s), p = of_zero;
        for (k = 0; u >= p && k <= most; k++) u -= p, p *= (rise - fall * k) / (k + 1);
    }
    return k;
}

static inline long poisson(Stream* s, F mean) {
    if (mean < 10) return by_inversion(s, exp(-mean), mean, 0, 64);
    if (!(mean < K(0x1p63))) return LONG_MAX;
    const Table t = {1, 0, 0, 0, {mean, 0, 0, 0}};
    return ratio_of_uniforms(s, &t, mean, LONG_MAX);
}

static inline long binomial(Stream* s, long n, F chance) {
    const F p = fmin(chance, 1 - chance), mean = n * p, odds = p / (1 - p);
    const Table t = {2, n, 0, 0, {mean, n - mean, 0, 0}};
    const long k = mean < 10 ? by_inversion(s, exp(n * log1p(-p)), n * odds, odds, min(n, 64L))
                             : ratio_of_uniforms(s, &t, mean * (1 - p), n);
    return chance > K(0.5) ? n - k : k;
}

static inline long hypergeometric(Stream* s, long good, long bad, long sample) {
    const long total = good + bad, rare = min(good, bad), few = min(sample, total - sample);
    long k = 0;
    if (rare > 0 && few > 0) {
        const F p = (F)few / total, q = 1 - p, common = total - rare;
        const Table t = {
            4, rare, few, total - rare - few, {rare * p, rare * q, common * p, common * q}};
        k = ratio_of_uniforms(s, &t, rare * p * q * common / (total - 1), min(rare, few));
    }
    if (good > bad) k = few - k;
    return few < sample ? good - k : k;
}

// Devroye's rejection (1986), from a Pareto distribution that ends at 2**63.
static inline long zipf(Stream* s, F a) {
    const F b = a - 1;
    F x = 0;
    for (bool again = true; again;) {
        x = floor(exp(-log1p(uniform(s) * expm1(-63 * LN_2 * b)) / b));
        again = uniform(s) * x * expm1(-b * log1p(1 / x)) < expm1(-b * LN_2);
    }
    return whole(x);
}
"""

SOURCE = _philox.SOURCE + _STREAM + _CONTINUOUS + _DISCRETE
