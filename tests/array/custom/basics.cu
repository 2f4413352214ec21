// Valid as CUDA C and, with __device__ defined away, as C++. Each function fills `out`.
#define SQUARE(x) ((x) * (x))
#define JOIN(a, b) a##b
#define CALL(f, ...) f(__VA_ARGS__)
#define ALIAS SQUARE
#if defined(MISSING) || 3 / 2 != 1
#error not this
#elif !defined SQUARE
#error nor this
#else
#define CHOSEN \
    7
#endif
namespace tools {
enum Mode { OFF, ON = 5, NEXT };
constexpr int N = 1 << 2;
const float WEIGHTS[][2] = {{1, 2}, {3, 4.5f}};
struct Pair { int global; float local[2]; };
__device__ Pair operator+(const Pair& a, const Pair& b) {
    return {a.global + b.global, {a.local[0] + b.local[0], 1}};
}
template <class T, int K = 2> __device__ T scaled(T x, T extra = 1) { return x * K + extra; }
__device__ int kind(int) { return 1; }
__device__ int kind(float) { return 2; }
__device__ int kind(const float*) { return 3; }
__device__ void order(float& low, float& high) {
    if (low > high) { auto t = low; low = high; high = t; }
}
__device__ float* later(float* p, int n) { return p + n; }
}
using namespace tools;

__device__ void macros(float* out, int n) {
    int JOIN(ker, nel) = ALIAS(n + 1);
    out[0] = kernel; out[1] = CALL(scaled, n, CHOSEN); /* a
    comment */ out[2] = 0x1F + 017 + 0b11 + 1'000 + 'a' + 1e-1f + .5f;
}
__device__ void integers(float* out, int n) {
    unsigned char small = 250; small += n * 3;
    out[0] = small; out[1] = -n / 2 + -n % 2; out[2] = -n < 1u; out[3] = (1ll << 33 + n) >> 30;
    out[4] = ~n & 0xff ^ 5 | 64; out[5] = -7 / 2 + -7 % 2 + sizeof(Pair) + sizeof n;
    bool flag = 256 * n; flag += 2; out[6] = flag + !n + !0.5f; out[7] = (unsigned)-n >> 28;
    int k = n; k *= 1.5f; out[8] = k; out[9] = k++ + 1; out[10] = --k; out[11] = - -n;
}
__device__ void calls(float* out, int n) {
    out[0] = scaled(n) + tools::scaled<float, 3>(0.5f, n); short s = 1;
    out[1] = kind(s) * 100 + kind(1.f) * 10 + kind(out);
    float own[N] = {9, 8}; order(own[0], own[1]); out[2] = 5; out[3] = 4; order(out[2], out[3]);
    *later(out, 4) = *later(own, 1);
    float* p; p = own; float& third = p[2]; third = 6; out[5] = own[2] + own[3] + (p + 3 - own);
}
__device__ void structs(float* out, int n) {
    Pair a = {n, {1, 2}}, b{}; b.global = NEXT; Pair* p = &b; p->local[0] = WEIGHTS[1][n & 1];
    Pair c = a + b; out[0] = c.global; out[1] = c.local[0]; out[2] = c.local[1];
    int table[2][3] = {{1, 2, 3}, {4}}; int (*row)[3] = table + 1; out[3] = (*row)[0] + row[0][1];
}
__device__ void control(float* out, int n) {
    int sum = 0;
    for (int k = 0, j = 9; k < j; k++, j--)
        if (k == 1) continue; else if (k > n) break; else sum += sum + j;
    switch (n + 2) { case ON: sum += 100; case NEXT: sum += 200; break; default: sum = 0; }
    do sum++; while (sum % 7);
    while (true) { int sum = 5; if (sum) goto end; }
end:
    out[0] = sum; out[1] = 0.25f * n ? n > 2 ? 1 : 2.5f : 3;
}
__device__ void numbers(float* out, int n) {
    complex<float> z(n, 2), w = 0.5f; w += z * z / complex<float>(1, -1); w *= z; w = 2.f * w - 1.f;
    out[0] = w.real(); out[1] = imag(w); out[2] = abs(exp(z / 4.f) + sqrt(conj(z)));
    z.imag(7); out[3] = norm(z) + (z == z) + (z != w) + arg(pow(z, 0.5f) * log10(z));
    out[4] = powf(n, 2) + fmaxf(n, 0.5) + abs(-n) + abs(-0.5f) + lrintf(2.5f) + ldexpf(1, n);
    float s, c; sincosf(n, &s, &c); out[5] = s - c;
    out[6] = numeric_limits<float>::epsilon() * 1e7f + isnan(NAN) + (INT_MAX >> 28) + float(M_PI);
}
