// Copies data into memory that another core will read, in whichever of two ways is faster now.
//
// Ordinary stores hand the data over in cache. That is best between cores that share one, but
// between chiplets or sockets each line must first be taken back from the reader, at a tenth of
// the speed. Streaming stores go through main memory, at the same cost wherever the reader is.
// A virtual machine is not told where its cores are, and they move, so the copier times itself.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstring>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#include "message.h"

namespace ringway {

class Copier {
 public:
  // `into` is aligned to a cache line.
  void copy(char* into, const char* from, size_t size) {
#if defined(__x86_64__)
    if (size >= kLeastTimed) return timed_copy(into, from, size);
#endif
    std::memcpy(into, from, size);
  }

 private:
#if defined(__x86_64__)
  static constexpr size_t kLeastTimed = 4096;
  static constexpr unsigned kTrialEvery = 128;
  // Streaming also costs the reader, so it must be this much faster for the writer.
  static constexpr double kHandicap = 3;

  void timed_copy(char* into, const char* from, size_t size) {
    bool trial = ++copies_ % kTrialEvery == 0;
    bool streaming = (cached_cost_ > kHandicap * streaming_cost_) != trial;
    auto start = std::chrono::steady_clock::now();
    streaming ? stream(into, from, size) : void(std::memcpy(into, from, size));
    std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start;

    // A page fault or a lost time slice makes one copy look slow, so a cost rises only by steps.
    double& cost = streaming ? streaming_cost_ : cached_cost_;
    double sample = std::clamp(taken.count() / size, kLeastCost, 2 * cost);
    cost = trial ? sample : (3 * cost + sample) / 4;
  }

  static void stream(char* into, const char* from, size_t size) {
    size_t lines = size & ~(kLine - 1);
    for (size_t at = 0; at < lines; at += sizeof(__m128i))
      _mm_stream_si128(reinterpret_cast<__m128i*>(into + at),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
    std::memcpy(into + lines, from + lines, size - lines);
    _mm_sfence();
  }

  // In nanoseconds a byte.
  static constexpr double kLeastCost = 0.001;
  double cached_cost_ = 0.05, streaming_cost_ = 0.05;
  unsigned copies_ = 0;
#endif
};

}  // namespace ringway
