// Element-wise reductions, in the widest vector instructions that the processor has.
#pragma once

#include <cstddef>

namespace ringway {

// Sets out[i] = (a[i] op b[i]) / divisor over `bytes` bytes. `out` may be `a` or `b`, and nothing
// need be aligned. Neither the order of `a` and `b` nor the instruction set changes a bit of the
// result, so ranks that reduce the same values agree exactly.
using Kernel = void (*)(void* out, const void* a, const void* b, size_t bytes, int divisor);

// The kernel for a dtype and an operation, by their names in PyTorch, or null if there is none.
Kernel find_kernel(const char* dtype, const char* op, const char* instruction_set);

// The instruction sets that this processor runs, best first, ended by null.
const char* const* instruction_sets();

Kernel baseline_kernel(const char* dtype, const char* op);
Kernel avx2_kernel(const char* dtype, const char* op);
Kernel avx512_kernel(const char* dtype, const char* op);

}  // namespace ringway
