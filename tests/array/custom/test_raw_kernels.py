import numpy as np
import pytest
from support.arrays import mirror, same, sample

import ringway.array as cp
from ringway.array._base import context

SAXPY = cp.RawKernel(
    r"""
extern "C" __global__ void saxpy(float a, const float* __restrict__ x, float* y, int n) {
    for (int k = blockDim.x * blockIdx.x + threadIdx.x; k < n; k += blockDim.x * gridDim.x)
        y[k] += a * x[k];
}""",
    "saxpy",
)


@pytest.mark.portable
def test_views_arrive_as_pointers_and_numbers_as_their_parameters_types():
    x, y = sample(103), sample(100, seed=1)
    ours = mirror(y)
    SAXPY((2,), (16,), (2, mirror(x)[3:], ours, np.int64(100)))
    same(ours, y + 2 * x[3:])


def test_an_arrays_pointer_stands_for_it():
    x, y = sample(103), sample(100, seed=1)
    ours = mirror(y)
    SAXPY((2,), (16,), (2, mirror(x)[1:].data.ptr + 8, ours.data, 100))
    same(ours, y + 2 * x[3:])


def test_a_grid_of_floats_is_named():
    with pytest.raises(TypeError, match=r"a grid must be one to three .*, not \(1.0,\)"):
        SAXPY((8 / 8,), (8,), (2, None, None, 0))


@pytest.mark.portable
def test_a_tiled_product_with_shared_memory():
    code = r"""
    const int TILE = 4;
    __device__ __forceinline__ float dot(const float* row, float tile[][TILE], int column) {
        float sum = 0.f;
        #pragma unroll
        for (int k = 0; k < TILE; ++k) sum += row[k] * tile[k][column];
        return sum;
    }
    extern "C" __global__ void __launch_bounds__(16) product(float* A, float* B, float* C, int n) {
        __shared__ float a[TILE][TILE], b[TILE][TILE];
        int x = threadIdx.x, y = threadIdx.y;
        int row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
        float sum = 0;
        for (int k = 0; k < n; k += TILE) {
            a[y][x] = row < n && k + x < n ? A[row * n + k + x] : 0;
            b[y][x] = column < n && k + y < n ? B[(k + y) * n + column] : 0;
            __syncthreads();
            sum += dot(a[y], b, x);
            __syncthreads();
        }
        if (row >= n || column >= n) return;
        C[row * n + column] = sum;
    }"""
    a, b, c = sample((10, 10)), sample((10, 10), seed=1), cp.empty((10, 10), "float32")
    kernel = cp.RawKernel(code, "product")
    kernel((3, 3), (4, 4), (*mirror((a, b)), c, 10))
    same(c, a @ b)
    assert kernel.attributes["shared_size_bytes"] == 128


@pytest.mark.portable
@pytest.mark.parametrize(
    ("ctype", "dtype"),
    [
        ("float", "float32"),
        pytest.param("int", "int32", marks=pytest.mark.broad),
        pytest.param("double", "float64", marks=pytest.mark.broad),
        pytest.param("unsigned long long", "uint64", marks=pytest.mark.broad),
    ],
)
def test_a_template_with_dynamic_shared_memory_and_atomics(ctype, dtype):
    code = r"""
    template <typename T> __device__ T block_sum(T own) {
        extern __shared__ unsigned char bytes[];
        T* parts = reinterpret_cast<T*>(bytes);
        parts[threadIdx.x] = own;
        for (unsigned half = blockDim.x / 2; __syncthreads(), half; half >>= 1)
            if (threadIdx.x < half) parts[threadIdx.x] += parts[threadIdx.x + half];
        return parts[0];
    }
    template <typename T, int SCALE = 2> __global__ void total(const T* x, T* sums, size_t n) {
        __shared__ T top;
        const size_t k = blockIdx.x * blockDim.x + threadIdx.x;
        if (!threadIdx.x) top = 0;
        T sum = block_sum(k < n ? x[k] : T(0));
        if (k < n) atomicMax(&top, x[k]);
        int counted = __syncthreads_count(k < n);
        if (threadIdx.x == 0) {
            atomicAdd(sums, sum * SCALE);
            atomicMax(sums + 1, top);
            atomicAdd(&sums[2], counted);
        }
    }"""
    if dtype.endswith("64") and not context.current().abilities.atomics64:
        pytest.skip("the device has no 64-bit atomics")
    x, sums = sample(100, dtype), cp.zeros(3, dtype)
    kernel = cp.RawModule(code=code, options=("-std=c++17",)).get_function(f"total<{ctype}>")
    kernel((7,), (16,), (mirror(x), sums, 100), shared_mem=16 * x.itemsize)
    same(sums, np.array([2 * x.sum(), x.max(), 100], dtype), 1e-4)


@pytest.mark.broad
@pytest.mark.portable
def test_structs_halves_booleans_complex_numbers_and_null_as_arguments():
    code = r"""
    #include <cupy/complex.cuh>
    #include <cuda_fp16.h>
    typedef struct { char tag; float3 scale; } Setting;
    __global__ void mixed(bool flag, Setting s, half h, complex<float> w, float4 v, int* absent,
                          const float3* points, half* halves, bool* signs, complex<float>* z) {
        int k = threadIdx.x;
        halves[k] = points[k].z * s.scale.y + h + s.tag + v.w;
        signs[k] = flag && !absent && points[k].x > 0;
        z[k] *= w;
    }"""
    setting = np.array((3, (0, 2, 0)), np.dtype([("tag", "i1"), ("scale", "3f4")], align=True))
    points, z = sample((8, 3)), sample(8, "complex64")
    outputs = cp.empty(8, "float16"), cp.empty(8, bool), mirror(z)
    numbers = True, setting, 0.5, 1 + 2j, np.arange(4, dtype="f4"), None
    cp.RawKernel(code, "mixed")(1, 8, (*numbers, mirror(points), *outputs))
    same(outputs, ((points[:, 2] * 2 + 6.5).astype("f2"), points[:, 0] > 0, z * (1 + 2j)))


@pytest.mark.broad
@pytest.mark.portable
def test_a_vote_keeps_a_whole_block_in_a_loop_with_barriers():
    code = """__global__ void k(const int* x, int* z, int n) {
        __shared__ int s[8];
        int t = threadIdx.x;
        for (int k = t; __syncthreads_or(k < n); k += 8) {
            s[t] = k < n ? x[k] : 0;
            __syncthreads();
            if (k < n) z[k] = s[t ^ 1];
        }
    }"""
    x, z = sample(20, "int32"), cp.empty(20, "int32")
    cp.RawKernel(code, "k")(1, 8, (mirror(x), z, 20))
    same(z, x[np.arange(20) ^ 1])


def test_a_wrong_launch_is_explained():
    x, refused = cp.empty(4, "float32"), cp.cuda.compiler.CompileException
    for launch, error, message in [
        (lambda: SAXPY(1, 1, (1, x, x)), TypeError, "takes 4 arguments, not 3"),
        (lambda: SAXPY(1, 1, (1, x.get(), x, 4)), TypeError, r"`float\* x`, not numpy.ndarray"),
        (lambda: SAXPY(1, 1, (1, x, x, 0.5)), TypeError, "an integer for `int n`, not float"),
        (lambda: SAXPY(1, 1, (x, x, x, 4)), TypeError, "a number for `float a`"),
        (lambda: SAXPY(1, 1, (1, x, x, 2**31)), OverflowError, "out of bounds for int32"),
        (lambda: SAXPY(1, 2**20, (1, x, x, 4)), ValueError, "threads in a block"),
        (lambda: SAXPY(1, (0,), (1, x, x, 4)), ValueError, "one to three positive integers"),
        (lambda: SAXPY(1, 1, (1, x, x, 4), shared_mem=2**30), ValueError, "of shared memory"),
        (lambda: cp.RawKernel(SAXPY.code, "axpy").compile(), refused, "and it has saxpy"),
        (lambda: cp.RawModule(path="a.cubin"), TypeError, "compiled CUDA cannot run"),
    ]:
        with pytest.raises(error, match=message):
            launch()
