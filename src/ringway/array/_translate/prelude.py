"""The part of CUDA's headers that can be written in CUDA C itself."""

import math

_WORDS = """
#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __cplusplus 201703L
// Code that asks takes the path that it takes under CuPy. An older one is often left empty.
#define __CUDA_ARCH__ 700
#define __grid_constant__
#define _Pragma(text)
#define CHAR_BIT 8
#define and &&
#define or ||
#define not !
#define __device__
#define __host__
#define __forceinline__
#define __noinline__
#define __inline__
#define __restrict__
#define __restrict
#define inline
#define register
#define explicit
#define mutable
#define __launch_bounds__(...)
#define __constant__ const
#define alignas __align__
#define static_assert(...)
#define assert(...) (void)0
#define __builtin_assume(...) (void)0
#define __builtin_expect(value, likely) (value)
#define nan(tag) __widest_float(NAN)
#define nanf(tag) NAN
#define NULL 0
#define nullptr 0
#define nearbyint rint
#define nearbyintf rintf
#define atomicAdd_block atomicAdd
#define atomicAdd_system atomicAdd
typedef signed char int8_t; typedef short int16_t; typedef int int32_t;
typedef long int64_t, ptrdiff_t, ssize_t;
typedef unsigned char uint8_t, uchar; typedef unsigned short uint16_t, ushort;
typedef unsigned uint32_t, uint; typedef unsigned long uint64_t, ulong, size_t;
"""

_CONSTANTS = {
    "M_PI": math.pi,
    "M_PI_2": math.pi / 2,
    "M_PI_4": math.pi / 4,
    "M_1_PI": 1 / math.pi,
    "M_2_PI": 2 / math.pi,
    "M_2_SQRTPI": 2 / math.sqrt(math.pi),
    "M_E": math.e,
    "M_SQRT2": math.sqrt(2),
    "M_SQRT1_2": math.sqrt(0.5),
    "M_LN2": math.log(2),
    "M_LN10": math.log(10),
    "M_LOG2E": math.log2(math.e),
    "M_LOG10E": math.log10(math.e),
    "CUDART_PI": "M_PI",
    "CUDART_PI_F": "float(M_PI)",
    **dict.fromkeys(("CUDART_INF_F", "HUGE_VALF"), "INFINITY"),
    **dict.fromkeys(("CUDART_INF", "HUGE_VAL"), "__widest_float(INFINITY)"),
    "CUDART_NAN_F": "NAN",
    "CUDART_NAN": "__widest_float(NAN)",
    **{
        f"{prefix}_{limit.upper()}": f"__limit_{limit}<{type}>()"
        for prefix, type in (("FLT", "float"), ("DBL", "double"))
        for limit in ("min", "max", "epsilon")
    },
    **{
        name: text
        for bits, prefixes in {
            8: "CHAR INT8",
            16: "SHRT INT16",
            32: "INT INT32",
            64: "LONG LLONG INT64",
        }.items()
        for prefix in prefixes.split()
        for name, text in {
            f"{prefix}_MAX": f"{2 ** (bits - 1) - 1}",
            f"{prefix}_MIN": f"(-{prefix}_MAX - 1)",
            f"U{prefix}_MAX": f"{2**bits - 1}{'u' * (bits >= 32)}",
        }.items()
    },
    "SIZE_MAX": "ULONG_MAX",
}

# Structs, since OpenCL's own vectors of three are as large as those of four.
_VECTORS = [
    f"struct __align__({1 if count == 3 else min(16, size * count)}) {name}{count} "
    f"{{ {type} {', '.join(parts)}; }}; "
    f"{name}{count} make_{name}{count}({', '.join(f'{type} {part}' for part in parts)}) "
    f"{{ return {{{', '.join(parts)}}}; }}"
    for name, type, size in [
        *[(name, name, 4) for name in ("float", "int", "uint")],
        *[(name, name, 2) for name in ("short", "ushort")],
        *[(name, name, 1) for name in ("char", "uchar")],
        *[("double", "double", 8), ("longlong", "long", 8), ("ulonglong", "ulong", 8)],
    ]
    for count, parts in ((2, "xy"), (3, "xyz"), (4, "xyzw"))
]

_UPDATES = [
    f"template <class A, class B> A operator{sign}=(A& a, B b) {{ return a = a {sign} b; }}"
    for sign in ("+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>")
]

_CONVERSIONS = [
    *(
        f"{target} __{source}2{name}_{mode}({source} x) {{ return {rounding}(x); }}"
        for source in ("float", "double")
        for name, target in (("int", "int"), ("uint", "uint"), ("ll", "long"))
        for mode, rounding in (("rn", "rint"), ("rz", "trunc"), ("ru", "ceil"), ("rd", "floor"))
    ),
    *(
        f"{b} __{a_name}_as_{b_name}({a} x) {{ return __bits_as<{b}>(x); }}"
        for pair in (("float", "int"), ("float", "uint"), ("double", "longlong"))
        for a_name, b_name in (pair, pair[::-1])
        for a, b in [(a_name.replace("longlong", "long"), b_name.replace("longlong", "long"))]
    ),
    *(
        f"{type} __{type[0]}{name}_rn({type} a, {type} b) {{ return a {sign} b; }}"
        for type in ("float", "double")
        for name, sign in (("add", "+"), ("sub", "-"), ("mul", "*"), ("div", "/"))
    ),
    *(
        f"half __h{name}(half a, half b) {{ return a {sign} b; }}"
        for name, sign in (("sub", "-"), ("mul", "*"), ("div", "/"))
    ),
    *(
        f"bool __h{name}(half a, half b) {{ return a {sign} b; }}"
        for name, sign in (("lt", "<"), ("le", "<="), ("eq", "=="), ("ge", ">="), ("gt", ">"))
    ),
    *(
        f"half h{name}(half x) {{ return {name}(x); }}"
        for name in ("sqrt", "rsqrt", "exp", "log", "sin", "cos", "floor", "ceil")
    ),
]

# An integer fits both overloads alike, and of such functions the last is chosen.
_REAL = [
    f"{head.replace('@', suffix).replace('T', type)} {{ {body} }}"
    for type, suffix in (("float", "f"), ("float", ""), ("__widest_float", ""))
    for head, body in {
        "void sincos@(T x, T* s, T* c)": "*s = sin(x); *c = cos(x);",
        "void sincospi@(T x, T* s, T* c)": "*s = sinpi(x); *c = cospi(x);",
        "T normcdf@(T x)": "return erfc(-x * decltype(x)(M_SQRT1_2)) / 2;",
        "T ldexp@(T x, int n)": "return __cl_ldexp(x, n);",
        "T scalbn@(T x, int n)": "return __cl_ldexp(x, n);",
        "T frexp@(T x, int* n)": "return __cl_frexp(x, n);",
        "T modf@(T x, T* whole)": "return __cl_modf(x, whole);",
        **{f"long {p}{f}@(T x)": f"return {f}(x);" for p in ("l", "ll") for f in ("rint", "round")},
    }.items()
]

_OTHERS = """
#define __sincosf sincosf
#define __fmaf_rn fmaf
#define __fsqrt_rn sqrtf
#define __frsqrt_rn rsqrtf
#define __fdividef __fdiv_rn
#define fdividef __fdiv_rn
#define __float2half_rn __float2half
#define __fma_rn fma
#define __dsqrt_rn sqrt
template <class A, class B> struct is_same { static const bool value = __same<A, B>(); };
half __hfma(half a, half b, half c) { return fmaf(a, b, c); }
template <class A, class B> auto __hadd(A a, B b) {
    if constexpr (__same<decltype(a + b), int>()) return int((long(a) + b) >> 1);
    else return half(a) + half(b);
}
half __hneg(half x) { return -x; }
uint umin(uint a, uint b) { return min(a, b); }
uint umax(uint a, uint b) { return max(a, b); }
float norm3df(float x, float y, float z) { return hypot(hypot(x, y), z); }
float rhypotf(float x, float y) { return 1 / hypot(x, y); }
half __float2half(float x) { return x; }
float __half2float(half x) { return x; }
float __int2float_rn(int x) { return x; }
float __uint2float_rn(uint x) { return x; }
float __frcp_rn(float x) { return 1 / x; }
float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
template <class T> T __ldg(const T* place) { return *place; }
template <class T> void swap(T& a, T& b) { T first = a; a = b; b = first; }
int __popc(uint x) { return __cl_popcount(x); }
int __popcll(ulong x) { return __cl_popcount(x); }
int __clz(uint x) { return __cl_clz(x); }
int __clzll(ulong x) { return __cl_clz(x); }
int __ffs(uint x) { return 32 - __clz(x & -x); }
int __ffsll(ulong x) { return 64 - __clzll(x & -x); }
uint __brev(uint x) { uint y = 0; for (int k = 0; k < 32; k++) y = y << 1 | x >> k & 1; return y; }
int __mul24(int a, int b) { return long(a << 8 >> 8) * (b << 8 >> 8); }
uint __umul24(uint a, uint b) { return (a & 0xffffff) * (b & 0xffffff); }
int __mulhi(int a, int b) { return __cl_mul_hi(a, b); }
uint __umulhi(uint a, uint b) { return __cl_mul_hi(a, b); }
ulong __umul64hi(ulong a, ulong b) { return __cl_mul_hi(a, b); }
int __syncthreads_count(int holds) {
    __shared__ int count;
    __syncthreads();
    if (threadIdx.x + threadIdx.y + threadIdx.z == 0) count = 0;
    __syncthreads();
    if (holds) atomicAdd(&count, 1);
    __syncthreads();
    return count;
}
int __syncthreads_or(int holds) { return __syncthreads_count(holds) != 0; }
int __syncthreads_and(int holds) { return __syncthreads_count(!holds) == 0; }

template <class R> R real(complex<R> z) { return z.real(); }
template <class R> R imag(complex<R> z) { return z.imag(); }
template <class R> R abs(complex<R> z) { return hypot(z.real(), z.imag()); }
template <class R> R arg(complex<R> z) { return atan2(z.imag(), z.real()); }
template <class R> R norm(complex<R> z) { return z.real() * z.real() + z.imag() * z.imag(); }
template <class R> complex<R> conj(complex<R> z) { return complex<R>(z.real(), -z.imag()); }
template <class R> complex<R> log10(complex<R> z) { return log(z) * R(M_LOG10E); }
template <class R> complex<R> polar(R r, R t) { return complex<R>(r * cos(t), r * sin(t)); }
typedef float2 cuComplex, cuFloatComplex;
typedef double2 cuDoubleComplex;
#define make_cuComplex make_float2
#define make_cuFloatComplex make_float2
#define make_cuDoubleComplex make_double2
"""

_CU_COMPLEX = [
    line
    for real, f in (("float", "f"), ("double", ""))
    for line in (
        f"{real} cuCreal{f}({real}2 z) {{ return z.x; }}",
        f"{real} cuCimag{f}({real}2 z) {{ return z.y; }}",
        f"{real} cuCabs{f}({real}2 z) {{ return hypot(z.x, z.y); }}",
        f"{real}2 cuConj{f}({real}2 z) {{ return {{z.x, -z.y}}; }}",
        *(
            f"{real}2 cuC{name}{f}({real}2 a, {real}2 b) {{ auto z = complex<{real}>(a.x, a.y) "
            f"{sign} complex<{real}>(b.x, b.y); return {{z.real(), z.imag()}}; }}"
            for name, sign in (("add", "+"), ("sub", "-"), ("mul", "*"), ("div", "/"))
        ),
    )
]

TEXT = "\n".join(
    [
        _WORDS,
        *(f"#define {name} {value}" for name, value in _CONSTANTS.items()),
        *_VECTORS,
        *_UPDATES,
        *_CONVERSIONS,
        *_REAL,
        _OTHERS,
        *_CU_COMPLEX,
    ]
)
