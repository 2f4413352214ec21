#include "reduce.h"

#include <cstring>

namespace ringway {

const char* const* instruction_sets() {
  static const char* const all[] = {"avx512", "avx2", "baseline", nullptr};
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl"))
    return all;
  if (__builtin_cpu_supports("avx2")) return all + 1;  // Every processor with AVX2 has F16C.
#endif
  return all + 2;
}

Kernel find_kernel(const char* dtype, const char* op, const char* instruction_set) {
  const char* const* usable = instruction_sets();
  while (*usable && std::strcmp(*usable, instruction_set) != 0) ++usable;
  if (!*usable) return nullptr;
#if defined(__x86_64__)
  if (std::strcmp(*usable, "avx512") == 0) return avx512_kernel(dtype, op);
  if (std::strcmp(*usable, "avx2") == 0) return avx2_kernel(dtype, op);
#endif
  return baseline_kernel(dtype, op);
}

}  // namespace ringway
