// The codecs' loops. Like kernels.cpp, this file is compiled once for each instruction set, and so
// calls no inline library function.
//
// Memory sets the pace. So each function makes one pass over it, and does all else on a block or a
// row that is in the cache by then.

#include <type_traits>

#include "codecs.h"
#include "numbers.h"

namespace ringway {
namespace {

#if defined(__AVX512F__)
constexpr size_t kLanes = 16;
#elif defined(__AVX2__)
constexpr size_t kLanes = 8;
#else
constexpr size_t kLanes = 4;
#endif

// For sums, which the compiler may not reorder by itself.
using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

constexpr uint32_t kSign = 0x80000000, kInfinity = 0x7f800000;

uint32_t bits_of(float value) { return load<uint32_t>(&value); }
float from_bits(uint32_t bits) { return load<float>(&bits); }
uint32_t magnitude(float value) { return bits_of(value) & ~kSign; }

float total(Vector lanes) {
  float sums[kLanes];
  store(sums, 0, lanes);
  for (size_t half = kLanes / 2; half; half /= 2)
    for (size_t i = 0; i < half; ++i) sums[i] += sums[i + half];
  return sums[0];
}

uint32_t peak(const float* values, size_t count) {
  int32_t most = 0;
  for (size_t i = 0; i < count; ++i) {
    int32_t each = magnitude(values[i]);
    most = each > most ? each : most;
  }
  return most;
}

template <class Format>
void narrow(uint16_t* __restrict halves, const float* values, size_t count, float factor) {
  [[maybe_unused]] KeepDenormals guard;
  size_t done = 0;
#if defined(__F16C__)
  if constexpr (std::is_same_v<Format, Float16>) {
    for (; done + 8 <= count; done += 8) {
      __m256 scaled = _mm256_loadu_ps(values + done) * factor;
      store(halves + done, 0, _mm256_cvtps_ph(scaled, _MM_FROUND_TO_NEAREST_INT));
    }
  }
#endif
  for (size_t i = done; i < count; ++i) {
    float scaled = values[i] * factor;  // Rounding could carry another NaN over into zero.
    halves[i] = Format::narrow(scaled != scaled ? __builtin_nanf("") : scaled);
  }
}

template <class Format>
void widen(float* __restrict values, const uint16_t* halves, size_t count, float factor) {
  [[maybe_unused]] KeepDenormals guard;
  size_t done = 0;
#if defined(__F16C__)
  if constexpr (std::is_same_v<Format, Float16>) {
    for (; done + 8 <= count; done += 8)
      _mm256_storeu_ps(values + done, _mm256_cvtph_ps(load<__m128i>(halves + done)) * factor);
  }
#endif
  for (size_t i = done; i < count; ++i) values[i] = Format::widen(halves[i]) * factor;
}

// A block format writes a full block's codes and returns its scale, and reads them back.
struct Int8 {
  static constexpr size_t kCodes = kBlock;

  static float write(char* __restrict codes, const float* block) {
    float scale = from_bits(peak(block, kBlock)) / 127;
    if (!(scale >= 0x1p-126f && magnitude(scale) < kInfinity)) {
      std::memset(codes, 0, kCodes);
      return scale;
    }
    // Adding 1.5 × 2²³ rounds to the nearest integer, and leaves it in the low bits.
    float inverse = 1 / scale;
    for (size_t i = 0; i < kBlock; ++i) codes[i] = char(bits_of(block[i] * inverse + 0x1.8p23f));
    return scale;
  }

  template <class Use>
  static void read(const char* codes, float scale, Use use) {
#pragma GCC ivdep
    for (size_t i = 0; i < kBlock; ++i) use(i, float(int8_t(codes[i])) * scale);
  }

  static float rescale(float scale, size_t) { return scale; }
};

// Element i is bit i / 32 of byte i % 32, so that each lane packs a byte of its own.
struct Sign {
  static constexpr size_t kCodes = kBlock / 8;

  static float write(char* __restrict codes, const float* block) {
    uint32_t bytes[kCodes] = {};
    float sums[kCodes] = {};
#pragma GCC unroll 1
    for (size_t i = 0; i < kCodes; ++i) {
#pragma GCC unroll 8
      for (size_t bit = 0; bit < 8; ++bit) {
        float value = block[bit * kCodes + i];
        bytes[i] |= bits_of(value) >> 31 << bit;
        sums[i] += __builtin_fabsf(value) * (1.0f / kBlock);
      }
    }
    for (size_t i = 0; i < kCodes; ++i) codes[i] = char(bytes[i]);
    Vector sum = {};
    for (size_t i = 0; i < kCodes / kLanes; ++i) sum += load<Vector>(sums, i);
    return total(sum);
  }

  template <class Use>
  static void read(const char* codes, float scale, Use use) {
    uint32_t bytes[kCodes];
    for (size_t i = 0; i < kCodes; ++i) bytes[i] = uint8_t(codes[i]);
#pragma GCC unroll 8
    for (size_t bit = 0; bit < 8; ++bit) {
#pragma GCC ivdep
      for (size_t i = 0; i < kCodes; ++i)
        use(bit * kCodes + i, from_bits(bits_of(scale) ^ (bytes[i] << (31 - bit) & kSign)));
    }
  }

  // The zeros that fill a block up do not count in its mean.
  static float rescale(float scale, size_t count) { return scale * (float(kBlock) / count); }
};

template <class Format>
constexpr size_t kRecord = sizeof(float) + Format::kCodes;

// The hardware's prefetcher stops at each page, and falls behind while a block is worked on.
void prefetch_block(const float* block) {
  constexpr size_t kAhead = 4 * kBlock, kLine = 16;
  for (size_t i = 0; i < kBlock; i += kLine) __builtin_prefetch(block + kAhead + i);
}

// `count` is the block's own length, and `values` and `residual` have kBlock elements.
template <class Format>
void encode_block(char* record, const float* values, float* __restrict residual, size_t count) {
  char* codes = record + sizeof(float);
  if (residual)
    for (size_t i = 0; i < kBlock; ++i) residual[i] += values[i];
  float scale = Format::write(codes, residual ? residual : values);
  if (count && count < kBlock) scale = Format::rescale(scale, count);
  store(record, 0, scale);
  if (residual) Format::read(codes, scale, [=](size_t i, float sent) { residual[i] -= sent; });
}

template <class Format>
void encode(char* wire, const float* values, float* residual, const int64_t* bounds,
            size_t blocks) {
  [[maybe_unused]] KeepDenormals guard;
  for (size_t b = 0; b < blocks; ++b, wire += kRecord<Format>) {
    size_t start = bounds[b], count = bounds[b + 1] - start;
    if (count == kBlock) {
      prefetch_block(values + start);
      if (residual) prefetch_block(residual + start);
      encode_block<Format>(wire, values + start, residual ? residual + start : nullptr, count);
      continue;
    }
    float filled[kBlock] = {}, rest[kBlock] = {};
    std::memcpy(filled, values + start, count * sizeof(float));
    if (residual) std::memcpy(rest, residual + start, count * sizeof(float));
    encode_block<Format>(wire, filled, residual ? rest : nullptr, count);
    if (residual) std::memcpy(residual + start, rest, count * sizeof(float));
  }
}

template <class Format>
bool decode(float* values, const char* wire, const int64_t* bounds, size_t blocks, size_t senders,
            float factor) {
  [[maybe_unused]] KeepDenormals guard;
  bool finite = true;
  for (size_t b = 0; b < blocks; ++b) {
    size_t start = bounds[b], count = bounds[b + 1] - start;
    float partial[kBlock], *sum = count == kBlock ? values + start : partial;
    prefetch_block(values + start);
    for (size_t sender = 0; sender < senders; ++sender) {
      const char* record = wire + (sender * blocks + b) * kRecord<Format>;
      const char* codes = record + sizeof(float);
      float scale = load<float>(record) * factor;
      finite &= magnitude(scale) < kInfinity;
      if (sender == 0)
        Format::read(codes, scale, [=](size_t i, float value) { sum[i] = value; });
      else
        Format::read(codes, scale, [=](size_t i, float value) { sum[i] += value; });
    }
    if (sum == partial) std::memcpy(values + start, partial, count * sizeof(float));
  }
  return finite;
}

// A bit for each of kLanes elements whose magnitude is at least `least`.
uint32_t at_least(const float* values, uint32_t least) {
  using Integers = int32_t __attribute__((vector_size(sizeof(Vector))));
  Integers large = (load<Integers>(values) & int32_t(~kSign)) >= int32_t(least);
#if defined(__AVX512F__)
  return _mm512_movepi32_mask(__m512i(large));
#elif defined(__AVX2__)
  return _mm256_movemask_ps(__m256(large));
#else
  return (large[0] & 1) | (large[1] & 2) | (large[2] & 4) | (large[3] & 8);
#endif
}

size_t sift(uint32_t* found, const float* values, float* __restrict residual, size_t count,
            uint32_t least) {
  constexpr size_t kRun = 64;
  size_t length = 0, done = 0;
  for (; done + kRun <= count; done += kRun) {
    if (values)
      for (size_t i = done; i < done + kRun; ++i) residual[i] += values[i];
    uint64_t large = 0;
    for (size_t i = 0; i < kRun; i += kLanes)
      large |= uint64_t(at_least(residual + done + i, least)) << i;
    for (; large; large &= large - 1) found[length++] = done + __builtin_ctzll(large);
  }
  for (size_t i = done; i < count; ++i) {
    if (values) residual[i] += values[i];
    if (magnitude(residual[i]) >= least) found[length++] = i;
  }
  return length;
}

// Cuts `count` into groups of kMost, then of half that, and so on. Calls `work(size, first)`.
template <size_t kMost, class Work>
void in_groups(size_t count, Work work, size_t first = 0) {
  for (; first + kMost <= count; first += kMost)
    work(std::integral_constant<size_t, kMost>(), first);
  if constexpr (kMost > 1) in_groups<kMost / 2>(count, work, first);
}

// Calls `work(height, top, width, first)` for some rows and some of the factors' rows at once, so
// that each number is loaded seldom and the sums still fit in the registers.
template <size_t kHeight, class Work>
void in_tiles(LowRank shape, Work work) {
  in_groups<kHeight>(shape.rows, [&](auto height, size_t top) {
    in_groups<kLanes == 16 ? 8 : 4>(
        shape.rank, [&](auto width, size_t first) { work(height, top, width, first); });
  });
}

// Calls `step(zero, i)` along a row, with a vector of zeros for as long as one fits.
template <class Step>
[[gnu::always_inline]] inline void along(size_t columns, Step step) {
  size_t i = 0;
  for (; i + kLanes <= columns; i += kLanes) step(Vector{}, i);
  for (; i < columns; ++i) step(0.0f, i);
}

// a * b + c, for what stays on this rank, where the rounding may depend on the processor.
template <class T>
T local_fma(T a, T b, T c) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<T, Vector>) return _mm512_fmadd_ps(a, b, c);
#endif
  return a * b + c;
}

void project(float* left, const float* values, float* residual, const float* right, LowRank shape) {
  const size_t rows = shape.rows, columns = shape.columns;
  in_tiles<3>(shape, [=](auto height, size_t top, auto width, size_t first) {
    constexpr size_t kHeight = decltype(height)::value, kWidth = decltype(width)::value;
    Vector sums[kHeight][kWidth] = {};
    float tails[kHeight][kWidth] = {};
    along(columns, [&](auto zero, size_t i) __attribute__((always_inline)) {
      using T = decltype(zero);
      T some[kHeight];
      for (size_t j = 0; j < kHeight; ++j) {
        size_t at = (top + j) * columns + i;
        some[j] = load<T>(residual + at);
        if (first) continue;
        __builtin_prefetch(values + at + kHeight * columns, 0, 2);
        __builtin_prefetch(residual + at + kHeight * columns, 0, 2);
        store(residual + at, 0, some[j] += load<T>(values + at));
      }
      for (size_t k = 0; k < kWidth; ++k) {
        T factor = load<T>(right + (first + k) * columns + i);
        for (size_t j = 0; j < kHeight; ++j) {
          if constexpr (std::is_same_v<T, Vector>)
            sums[j][k] = local_fma(some[j], factor, sums[j][k]);
          else
            tails[j][k] += some[j] * factor;
        }
      }
    });
    for (size_t j = 0; j < kHeight; ++j)
      for (size_t k = 0; k < kWidth; ++k)
        left[(first + k) * rows + top + j] = total(sums[j][k]) + tails[j][k];
  });
}

void project_back(float* right, const float* residual, const float* left, LowRank shape) {
  const size_t rows = shape.rows, columns = shape.columns;
  std::memset(right, 0, shape.rank * columns * sizeof(float));
  in_tiles<4>(shape, [=](auto height, size_t top, auto width, size_t first) {
    constexpr size_t kHeight = decltype(height)::value, kWidth = decltype(width)::value;
    float weights[kHeight][kWidth];
    for (size_t j = 0; j < kHeight; ++j)
      for (size_t k = 0; k < kWidth; ++k) weights[j][k] = left[(first + k) * rows + top + j];
    along(columns, [&](auto zero, size_t i) __attribute__((always_inline)) {
      using T = decltype(zero);
      T some[kHeight];
      for (size_t j = 0; j < kHeight; ++j) {
        size_t at = (top + j) * columns + i;
        __builtin_prefetch(residual + at + kHeight * columns, 0, 2);
        some[j] = load<T>(residual + at);
      }
      for (size_t k = 0; k < kWidth; ++k) {
        float* at = right + (first + k) * columns + i;
        T sum = load<T>(at);
        for (size_t j = 0; j < kHeight; ++j) sum = local_fma(weights[j][k] - zero, some[j], sum);
        store(at, 0, sum);
      }
    });
  });
}

void expand(float* values, float* residual, const float* left, const float* right, const float* own,
            LowRank shape) {
  [[maybe_unused]] KeepDenormals guard;
  const size_t rows = shape.rows, columns = shape.columns;
  in_tiles<4>(shape, [=](auto height, size_t top, auto width, size_t first) {
    constexpr size_t kHeight = decltype(height)::value, kWidth = decltype(width)::value;
    float weights[kHeight][kWidth];
    for (size_t j = 0; j < kHeight; ++j)
      for (size_t k = 0; k < kWidth; ++k) weights[j][k] = left[(first + k) * rows + top + j];
    along(columns, [&](auto zero, size_t i) __attribute__((always_inline)) {
      using T = decltype(zero);
      T sums[kHeight], sent[kHeight] = {};
      for (size_t j = 0; j < kHeight; ++j)
        sums[j] = first ? load<T>(values + (top + j) * columns + i) : zero;
      for (size_t k = 0; k < kWidth; ++k) {
        size_t at = (first + k) * columns + i;
        for (size_t j = 0; j < kHeight; ++j) {
          sums[j] += weights[j][k] * load<T>(right + at);
          sent[j] = local_fma(weights[j][k] - zero, load<T>(own + at), sent[j]);
        }
      }
      for (size_t j = 0; j < kHeight; ++j) {
        size_t at = (top + j) * columns + i;
        __builtin_prefetch(values + at + kHeight * columns, 0, 2);
        __builtin_prefetch(residual + at + kHeight * columns, 0, 2);
        store(values + at, 0, sums[j]);
        store(residual + at, 0, load<T>(residual + at) - sent[j]);
      }
    });
  });
}

}  // namespace

const CodecKernels RINGWAY_CODECS = {{narrow<BFloat16>, widen<BFloat16>},
                                     {narrow<Float16>, widen<Float16>},
                                     {encode<Int8>, decode<Int8>},
                                     {encode<Sign>, decode<Sign>},
                                     peak,
                                     sift,
                                     project,
                                     project_back,
                                     expand};

}  // namespace ringway
