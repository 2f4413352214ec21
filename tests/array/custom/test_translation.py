"""The translated code must compute what a C++ compiler's does, or be refused with its line."""

import ctypes
import dataclasses
import os
import subprocess
from pathlib import Path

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

FUNCTIONS = {
    "basics": ["macros", "integers", "calls", "structs", "control", "numbers"],
    "classes": ["members", "initializers", "generics", "enums", "oddities"],
}


def program(name, head):
    calls = "".join(f"{f}(out + {12 * k}, n);" for k, f in enumerate(FUNCTIONS[name]))
    text = Path(__file__).with_name(f"{name}.cu").read_text()
    return f"{text} {head} void k(float* out, int n) {{ {calls} }}"


@pytest.mark.portable
@pytest.mark.parametrize("name", FUNCTIONS)
def test_programs_compute_what_they_do_in_cpp(tmp_path, name):
    require("g++")
    if name == "classes" and "OCLGRIND_LOG" in os.environ:
        pytest.skip("Oclgrind lacks an LLVM intrinsic that inlined constructors leave behind")
    (tmp_path / "a.cpp").write_text(
        "#include <complex>\n#include <cfloat>\n#include <climits>\nusing namespace std;\n"
        "#define __device__\n" + program(name, 'extern "C"')
    )
    subprocess.run(["g++", "-w", "-shared", "-fPIC", "a.cpp", "-oa.so"], cwd=tmp_path, check=True)
    expected, ours = np.zeros((6, 12), "f4"), cp.zeros((6, 12), "f4")
    ctypes.CDLL(tmp_path / "a.so").k(ctypes.c_void_p(expected.ctypes.data), 3)
    code = "\ufeff" + program(name, "__global__").replace("\n", "\r\n")
    cp.RawKernel(code, "k")(1, 1, (ours, 3))
    same(ours, expected)


@pytest.mark.portable
def test_what_cpp_leaves_undefined_is_as_on_nvidias_gpus():
    code = """__global__ void k(long long* out, float big, float nan, int width,
                                int zero, int other_zero) {
        unsigned mask = 1; mask <<= width;
        int sum = 1; sum += big;
        long long all[] = {
            (int)big, (int)-big, (int)nan, (unsigned)-big, (unsigned char)-big, sum,
            (1u << width) - 1, ~0u >> width, -5 >> width, mask, 1ull << width, 1ull << 64};
        for (int k = 0; k < 12; k++) out[k] = all[k];
        float* real = (float*)(out + 12);
        real[zero] = 1; ((int*)real)[other_zero] += 1 << 23; out[12] = real[zero];
    }"""
    out, top = cp.empty(13, "int64"), 2**31 - 1
    cp.RawKernel(code, "k")(1, 1, (out, 1e20, np.nan, 32, 0, 0))
    assert out.tolist() == [top, -top - 1, 0, 0, 0, top, 2**32 - 1, 0, -1, 0, 2**32, 0, 2]


@pytest.mark.broad
def test_cudas_half_rounds_at_each_step_and_cupys_float16_only_when_stored():
    kernel = cp.ElementwiseKernel(
        "T x",
        "T cuda, T cupy",
        "half h = x, one = 1; cuda = h + one - h; cupy = x + T(1) - x",
    )
    x = np.array([1, 2048], "float16")
    same(kernel(mirror(x)), (x + 1 - x, np.ones_like(x)), 0)


@pytest.mark.broad
def test_code_for_recent_gpus_runs_unless_an_older_one_is_named():
    code = "z = 1;\n#if __CUDA_ARCH__ >= 530\nz = 2;\n#endif"
    for options, expected in [((), 2), (("-D__CUDA_ARCH__=200",), 1)]:
        assert cp.ElementwiseKernel("", "T z", code, options=options)(cp.zeros(1, "i4")) == expected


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
        ("__hadd(int(x), 4095) + int(__hadd(half(x), half(1)))", lambda x: (x + 4095) // 2 + x + 1),
        ("__umul24(x + (1 << 24), 3) + __mul24(0xffffff, x)", lambda x: 2 * x),
        ("10 * normcdf(0) + __hgt(hsqrt(x), 3)", lambda x: 5 + (x > 9)),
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
        ("", "__shared__ float s[32]; ((volatile float*)s)[0] += 1;", "keeping in step"),
        ("", "__shared__ float s[32]; volatile float& v = s[0];", "keeping in step"),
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
        ("struct S { int a; S(const S& b) { a = 1; } };", "", "copy constructors"),
        ("struct S { int a; ~S() { a = 1; } };", "", "destructors"),
        ("struct S { operator int() { return 1; } };", "", "conversion operators"),
        ("struct S { int f(); }; int S::f() { return 1; }", "", "inside its struct"),
        ("struct A {}; struct B : A {};", "", "base types"),
        ("struct S { int a : 3; };", "", "bits"),
        ("struct S { char a; int b; } __attribute__((packed));", "", "__attribute__ cannot"),
        ("template <class T> struct S; template <class T> struct S<T*> {};", "", "all of its"),
        ("template <class... T> void f(T... a) {}", "", "single types or integers"),
        ("namespace a { const int N = 1; } namespace b { const int N = 2; }", "", "rename one"),
        ("#if __has_include(<cub/cub.cuh>)", "", "not understood"),
        ("", "int own[2] = {1, 2, 3};", "more values than"),
        ("", "if (int k = x[0]) x[1] = k;", "cannot declare a variable"),
        ("", "for (float v : x) {}", "over a range"),
        ("", "switch (x[0]) {}", "an integer, not float"),
        ("", 'x[0] = sizeof("ab");', "size of this is not known"),
        ("", "half2 pair;", "only half"),
        ("", "typedef float& R;", "cannot be a reference"),
        ("", "using R = float&;", "cannot be a reference"),
        ("", "break;", "not within a loop"),
        ("", "switch (1) { default: continue; }", "not within a loop"),
        ("", "goto end;", "no label end"),
        ("", "x[0] = 08;", "'08' was not expected"),
        (
            "",
            "struct S { int f() { return 1; } int f() const { return 2; } } s; s.f();",
            "several f fit",
        ),
        (
            "",
            "struct A { void operator=(const A& a) {} }; struct B { A a[2]; } b, c; b = c;",
            "A has an operator=",
        ),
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


def with_barriers(body):
    return translated(
        """__device__ void wait_below(int k, int n) { if (k < n) __syncthreads(); }
        __device__ int next(int k) { if (k > 3) return 1; return 0; }
        __device__ int first(int k) { __shared__ int s[8]; s[k] = 1; __syncthreads(); return *s; }
        __global__ void k(int n) { int t = threadIdx.x;
        """
        + body.replace("WAIT", "__syncthreads();")
        + "}"
    )


@pytest.mark.parametrize(
    ("body", "line"),
    [
        ("if (t > 3) return;\nWAIT", 5),
        ("if (t < n) {\nWAIT }", 6),
        ("if (t < n) {} else first(0);", 5),
        ("for (int k = t; k < n; k += blockDim.x) WAIT", 5),
        ("int k = 0; while (k < n) {\nWAIT k += t; }", 5),
        ("do { WAIT\n} while (t--);", 5),
        ("while (n--) { WAIT\nif (t > n) break; }", 6),
        ("while (n--) { if (t > n) continue;\nWAIT }", 5),
        ("while (n--) { if (t > n) return; }\nWAIT", 5),
        ("bool done = false; if (t >= n) done = true; if (done) return; WAIT", 5),
        ("int2 p; p.x = t; if (p.x) return; WAIT", 5),
        ("if (next(t)) return; WAIT", 5),
        ("wait_below(0, n); wait_below(t, n);", 1),
    ],
)
def test_a_barrier_that_only_some_threads_reach_is_refused(body, line):
    with pytest.raises(CompileError, match=f"line {line} of the code: .* every thread of a block"):
        with_barriers(body)


@pytest.mark.parametrize(
    "body",
    [
        "if (blockIdx.x > n) return; WAIT",
        "if (__syncthreads_or(t > n)) return; WAIT",
        "while (first(t) < n) WAIT",
        "int k; for (k = t; k < n; k++) {} for (k = 0; k < n; k++) WAIT",
        "while (n--) { WAIT if (t) continue; }",
        "for (int k = 0; k < n; k++) if (k == t) break; WAIT",
        "switch (t) { case 0: break; } WAIT",
        "next(t); wait_below(next(n), n); if (t) return;",
    ],
)
def test_a_barrier_that_the_whole_block_reaches_is_translated(body):
    assert "barrier" in with_barriers(body).source


def test_a_function_has_one_shared_memory_however_it_is_called():
    assert with_barriers("first(t); first(0);").shared_bytes == 32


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
    code = program(data.draw(st.sampled_from(list(FUNCTIONS))), "__global__")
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
