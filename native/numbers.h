// How numbers are stored, for the files that are compiled once for each instruction set.
// Everything has internal linkage, so that each of those files keeps a copy of its own.
#pragma once

#include <cstdint>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace ringway {
namespace {

template <class T>
T load(const void* base, size_t index = 0) {
  T value;
  std::memcpy(&value, static_cast<const char*>(base) + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void store(void* base, size_t index, T value) {
  std::memcpy(static_cast<char*>(base) + index * sizeof(T), &value, sizeof(T));
}

// torch.set_flush_denormal acts on one thread of one rank, and must not reach the result.
class KeepDenormals {
#if defined(__x86_64__)
 public:
  KeepDenormals() {
    if (saved_ & kFlush) _mm_setcsr(saved_ & ~kFlush);
  }
  ~KeepDenormals() {
    if (saved_ & kFlush) _mm_setcsr(saved_);
  }

 private:
  static constexpr unsigned kFlush = 0x8040;
  unsigned saved_ = _mm_getcsr();
#endif
};

// A format says how an element is stored, and in which type it is computed.
template <class T>
struct Plain {
  using Stored = T;
  static T widen(T value) { return value; }
  static T narrow(T value) { return value; }
};

struct BFloat16 {
  using Stored = uint16_t;
  static float widen(uint16_t value) {
    uint32_t bits = uint32_t(value) << 16;
    return load<float>(&bits);
  }
  static uint16_t narrow(float value) {  // To nearest, ties to even. The canonical NaN survives.
    uint32_t bits = load<uint32_t>(&value);
    return uint16_t((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  }
};

struct Float16 {
  using Stored = uint16_t;
  static float widen(uint16_t value) {
    uint32_t bits = uint32_t(value & 0x7fff) << 13;
    float finite = load<float>(&bits) * 0x1p112f;  // Moves the exponent's bias from 15 to 127.
    bits = bits >= 0x0f800000 ? bits | 0x7f800000 : load<uint32_t>(&finite);
    bits |= uint32_t(value & 0x8000) << 16;
    return load<float>(&bits);
  }
  static uint16_t narrow(float value) {
    uint32_t bits = load<uint32_t>(&value), size = bits & 0x7fffffff;
    uint32_t half = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    float shifted = load<float>(&size) + 0.5f;  // Its last bit is worth float16's least denormal.
    half = size < 113u << 23 ? load<uint32_t>(&shifted) - 0x3f000000 : half;
    half = size >= 143u << 23 ? 0x7c00 : half;
    half = size > 0x7f800000 ? 0x7e00 : half;
    return uint16_t(half | (bits >> 16 & 0x8000));
  }
};

}  // namespace
}  // namespace ringway
