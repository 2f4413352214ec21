"""The translated code must compute what a C++ compiler's does, or be refused with its line."""

import ctypes
import dataclasses
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import mirror, same, sample
from support.tools import require

import ringway.array as cp
from ringway._drivers.contract import CompileError
from ringway.array._base import context
from ringway.array._translate import entry

# Valid as CUDA C and, with __device__ defined away, as C++. Each function fills `out`.
PROGRAMS = r"""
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
"""
NAMES = ["macros", "integers", "calls", "structs", "control", "numbers"]
CALLS = "".join(f"{name}(out + {12 * k}, n);" for k, name in enumerate(NAMES))


@pytest.mark.portable
def test_programs_compute_what_they_do_in_cpp(tmp_path):
    require("g++")
    (tmp_path / "a.cpp").write_text(
        "#include <complex>\n#include <climits>\nusing namespace std;\n#define __device__\n"
        f'{PROGRAMS} extern "C" void all(float* out, int n) {{ {CALLS} }}'
    )
    subprocess.run(["g++", "-w", "-shared", "-fPIC", "a.cpp", "-oa.so"], cwd=tmp_path, check=True)
    expected, ours = np.zeros((len(NAMES), 12), "f4"), cp.zeros((len(NAMES), 12), "f4")
    ctypes.CDLL(tmp_path / "a.so").all(ctypes.c_void_p(expected.ctypes.data), 3)
    code = f"\ufeff{PROGRAMS} __global__ void all(float* out, int n) {{ {CALLS} }}"
    cp.RawKernel(code.replace("\n", "\r\n"), "all")(1, 1, (ours, 3))
    same(ours, expected)


@pytest.mark.broad
@pytest.mark.parametrize(
    ("expression", "oracle"),
    [
        (
            "__popc(x) + __ffs(x) + __clz(x)",
            lambda x: x.bit_count() + (x & -x).bit_length() + 32 - x.bit_length(),
        ),
        ("__brev(x)", lambda x: int(f"{x:032b}"[::-1], 2)),
        ("__umulhi(x, 4000000000u)", lambda x: x * 4000000000 >> 32),
        ("__float_as_uint(x)", lambda x: int(np.float32(x).view("u4"))),
        ("__float2int_rn(x / 2.f) + __float2int_ru(x / 4.f)", lambda x: round(x / 2) - (-x // 4)),
        ("min(x, 7ll) + max(x, 2.5f)", lambda x: int(min(x, 7) + max(x, 2.5))),
        ("__half2float(__float2half(x + 2048))", lambda x: int(np.float16(x + 2048))),
        ("cuCrealf(cuCmulf(make_cuComplex(x, 1), make_float2(x, -1)))", lambda x: x * x + 1),
    ],
)
def test_intrinsics(expression, oracle):
    x = np.arange(40, dtype="uint32")
    result = cp.ElementwiseKernel("T x", "T z", f"z = {expression}")(mirror(x))
    assert result.tolist() == [oracle(number) for number in x.tolist()]


@pytest.mark.broad
def test_atomics_return_the_old_value():
    code = """__global__ void k(unsigned* n, float* f, unsigned* seen) {
        seen[threadIdx.x] = atomicInc(n, 99); atomicDec(n + 1, 4); atomicCAS(n + 3, 0, 9);
        atomicOr(n + 2, 1 << threadIdx.x);
        atomicMin(f, -1.5f * threadIdx.x); atomicSub(f + 1, 1); }"""
    n, f, seen = cp.zeros(4, "u4"), cp.zeros(2, "f4"), cp.zeros(8, "u4")
    cp.RawKernel(code, "k")(1, 8, (n, f, seen))
    assert (n.tolist(), f.tolist()) == ([8, 2, 255, 9], [-10.5, -8])
    assert sorted(seen.tolist()) == list(range(8))


def translated(code, **abilities):
    device = dataclasses.replace(context.current().abilities, **abilities)
    return entry.translate(device, code, "k", ())


@pytest.mark.parametrize(
    ("outside", "inside", "reason"),
    [
        ("", "x[0] = __shfl_down_sync(~0, x[0], 1);", "no warps"),
        ("", "__shared__ float s[32]; volatile float* v = s;", "keeping in step"),
        (
            "",
            "int t = threadIdx.x; if (t > 3) return;\n__syncthreads();",
            "every thread of a block",
        ),
        (
            "",
            "__shared__ float s[4]; float* p = s; p = x;",
            "into shared memory cannot point into global",
        ),
        ("", 'asm("trap;");', "PTX"),
        ("", "float* p = new float[4];", "cannot allocate"),
        ("", "x[0] = tex2D<float>(0, 0, 0);", "no textures"),
        ("", "k<<<1, 1>>>(x);", "cannot launch another"),
        ("", "auto f = [](int a) { return a; };", "lambdas"),
        ("", "int n = x[0]; float own[n];", "integer constant"),
        ("", "x[0] = (size_t)x % 16;", "addresses cannot"),
        ("", "atomicAdd((short*)x, 1);", "not available for short"),
        ("", "x[0] = sqrtf(1, 2);", "takes 1 arguments, not 2"),
        ("", "x[0] = 1\nx[1] = 2;", "expected ';'"),
        ("", "x[0] = complex<float>(1, 2);", "complex<float> cannot be converted to float"),
        ("#include <cooperative_groups.h>", "", "header cooperative_groups.h"),
        ("#if 1", "", "no #endif"),
        ("__device__ int counter;", "", "outlive a kernel"),
        ("__constant__ float table[4];", "", "pass it as an argument"),
        ("struct S { int a; __device__ S(int b) {} };", "", "only plain fields"),
        ("class C {};", "", "that part of C"),
        ("template <class T> struct S { T a; };", "", "only functions can be templates"),
        ("__device__ int f(int n) { return n ? f(n - 1) : 0; }", "\nf(1);", "no recursion"),
    ],
)
def test_what_cannot_be_translated_is_refused_with_its_line(outside, inside, reason):
    code = f"// A comment.\n{outside}\n__global__ void k(float* x) {{\n{inside}\n}}"
    with pytest.raises(CompileError, match=reason) as caught:
        translated(code)
    line = 2 if outside else 4
    assert str(caught.value).startswith(f"line {line} of the code: ")
    assert str(caught.value).endswith("\n    " + code.split("\n")[line - 1])


def test_a_whole_block_may_return_before_a_barrier():
    code = "__global__ void k(int n) { if (blockIdx.x > n) return; __syncthreads(); }"
    assert "barrier" in translated(code).source


def test_without_float64_literals_are_floats_and_double_is_refused():
    assert "0.1f" in translated("__global__ void k(float* x) { *x = 0.1; }", float64=False).source
    with pytest.raises(CompileError, match=r"line 2 of the code: .* has no float64; use float"):
        translated("__global__ void k(float* x) {\ndouble y = *x; }", float64=False)


@pytest.mark.broad
def test_a_pointer_to_pointers_is_refused():
    with pytest.raises(CompileError, match=r"line 1 .* buffers have no addresses"):
        cp.RawKernel("__global__ void k(float** x) {}", "k")(1, 1, (mirror(sample(2)),))


@pytest.mark.slow
@settings(max_examples=600)
@given(st.data())
def test_damaged_code_is_translated_or_refused_and_never_breaks_the_translator(data):
    code = f"{PROGRAMS} __global__ void k(float* out, int n) {{ {CALLS} }}"
    start = data.draw(st.sampled_from(range(len(code))))
    end = start + data.draw(st.integers(0, 12))
    try:
        source = translated(
            code[:start] + data.draw(st.sampled_from(" (){}<>,;*&#=")) + code[end:]
        ).source
    except CompileError as error:
        source = ""
        assert str(error).startswith("line ")
    assert "\0" not in source
