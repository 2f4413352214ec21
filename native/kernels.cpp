// The reduction loops, written for the compiler to vectorise.
//
// This file is compiled once for each instruction set. It therefore calls no inline library
// function: the linker would keep one copy, perhaps with instructions that the processor lacks.

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "numbers.h"
#include "reduce.h"

namespace ringway {
namespace {

template <class T>
constexpr bool kFloating = std::is_floating_point_v<T>;

// Unsigned and at least as wide as int, so that integer overflow wraps, as it does in PyTorch.
template <class T>
using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <class T>
constexpr T kNan = T(__builtin_nanf(""));

// Hardware keeps the payload of the first NaN operand, which would make the order matter.
template <class T>
T canonical(T value) {
  return value != value ? kNan<T> : value;
}

struct Sum {
  template <class T>
  static T apply(T a, T b) {
    if constexpr (kFloating<T>)
      return canonical(a + b);
    else
      return T(Bits<T>(a) + Bits<T>(b));
  }
};

struct Product {
  template <class T>
  static T apply(T a, T b) {
    if constexpr (kFloating<T>)
      return canonical(a * b);
    else
      return T(Bits<T>(a) * Bits<T>(b));
  }
};

// A NaN wins, as in torch.maximum, and -0 counts as less than +0.
template <bool kMax>
struct Extreme {
  template <class T>
  static T apply(T a, T b) {
    T best = (kMax ? a > b : a < b) ? a : b;
    if constexpr (kFloating<T>) {
      Bits<T> x = load<Bits<T>>(&a), y = load<Bits<T>>(&b), tie = kMax ? x & y : x | y;
      best = a == b ? load<T>(&tie) : best;
      best = __builtin_isunordered(a, b) ? kNan<T> : best;
    }
    return best;
  }
};

template <char kOperator>
struct Bitwise {
  template <class T>
  static T apply(T a, T b) {
    return T(kOperator == '&' ? a & b : kOperator == '|' ? a | b : a ^ b);
  }
};

template <class Format, class Op, bool kDivide>
void loop(void* out, const void* a, const void* b, size_t count, int divisor) {
  using Stored = typename Format::Stored;
  auto reduce = [divisor](auto x, auto y) {
    auto value = Op::apply(x, y);
    using T = decltype(value);
    if constexpr (kDivide) value = T(value / std::common_type_t<T, int>(divisor));
    return value;
  };
  size_t done = 0;
#if defined(__F16C__)
  // Compilers do not find the conversion instructions by themselves.
  if constexpr (std::is_same_v<Format, Float16>) {
    for (constexpr size_t kLanes = 8; done + kLanes <= count; done += kLanes) {
      __m256 x = _mm256_cvtph_ps(load<__m128i>(a, done / kLanes));
      __m256 y = _mm256_cvtph_ps(load<__m128i>(b, done / kLanes));
      float lanes[kLanes], others[kLanes];
      _mm256_storeu_ps(lanes, x);
      _mm256_storeu_ps(others, y);
#pragma GCC unroll 1
      for (size_t i = 0; i < kLanes; ++i) lanes[i] = reduce(lanes[i], others[i]);
      __m128i rounded = _mm256_cvtps_ph(_mm256_loadu_ps(lanes), _MM_FROUND_TO_NEAREST_INT);
      store(out, done / kLanes, rounded);
    }
  }
#endif
#pragma GCC ivdep
  for (size_t i = done; i < count; ++i) {
    auto value = reduce(Format::widen(load<Stored>(a, i)), Format::widen(load<Stored>(b, i)));
    store<Stored>(out, i, Format::narrow(value));
  }
}

template <class Format, class Op>
void kernel(void* out, const void* a, const void* b, size_t bytes, int divisor) {
  [[maybe_unused]] KeepDenormals guard;
  size_t count = bytes / sizeof(typename Format::Stored);
  if constexpr (std::is_same_v<Op, Sum>) {
    if (divisor != 1) return loop<Format, Op, true>(out, a, b, count, divisor);
  }
  loop<Format, Op, false>(out, a, b, count, 1);
}

bool is(const char* a, const char* b) { return std::strcmp(a, b) == 0; }

template <class Format>
Kernel arithmetic(const char* op) {
  if (is(op, "sum") || is(op, "avg")) return kernel<Format, Sum>;
  if (is(op, "product")) return kernel<Format, Product>;
  if (is(op, "min")) return kernel<Format, Extreme<false>>;
  if (is(op, "max")) return kernel<Format, Extreme<true>>;
  return nullptr;
}

Kernel bitwise(const char* op) {
  if (is(op, "band")) return kernel<Plain<uint8_t>, Bitwise<'&'>>;
  if (is(op, "bor")) return kernel<Plain<uint8_t>, Bitwise<'|'>>;
  if (is(op, "bxor")) return kernel<Plain<uint8_t>, Bitwise<'^'>>;
  return nullptr;
}

template <class T>
Kernel integral(const char* op) {
  Kernel found = arithmetic<Plain<T>>(op);
  return found ? found : bitwise(op);
}

Kernel logical(const char* op) {
  if (is(op, "sum") || is(op, "max")) return bitwise("bor");
  if (is(op, "product") || is(op, "min")) return bitwise("band");
  return bitwise(op);
}

}  // namespace

Kernel RINGWAY_KERNELS(const char* dtype, const char* op) {
  if (is(dtype, "float32")) return arithmetic<Plain<float>>(op);
  if (is(dtype, "float64")) return arithmetic<Plain<double>>(op);
  if (is(dtype, "bfloat16")) return arithmetic<BFloat16>(op);
  if (is(dtype, "float16")) return arithmetic<Float16>(op);
  if (is(dtype, "int8")) return integral<int8_t>(op);
  if (is(dtype, "int16")) return integral<int16_t>(op);
  if (is(dtype, "int32")) return integral<int32_t>(op);
  if (is(dtype, "int64")) return integral<int64_t>(op);
  if (is(dtype, "uint8")) return integral<uint8_t>(op);
  if (is(dtype, "uint16")) return integral<uint16_t>(op);
  if (is(dtype, "uint32")) return integral<uint32_t>(op);
  if (is(dtype, "uint64")) return integral<uint64_t>(op);
  if (is(dtype, "bool")) return logical(op);
  return nullptr;
}

}  // namespace ringway
