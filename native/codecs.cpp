// The Python face of the codecs' loops, and the search for a gradient's largest elements.

#include "codecs.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>

#include "low_rank.h"
#include "reduce.h"

namespace nb = nanobind;

namespace ringway {
namespace {

using Name = const std::string&;
using Address = uintptr_t;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

template <class T = float>
T* at(Address address) {
  return reinterpret_cast<T*>(address);
}

const CodecKernels& find_codecs(Name instruction_set) {
  const char* const* usable = instruction_sets();
  while (*usable && instruction_set != *usable) ++usable;
  if (!*usable) throw std::invalid_argument("this processor does not run " + instruction_set);
#if defined(__x86_64__)
  if (instruction_set == "avx512") return avx512_codecs;
  if (instruction_set == "avx2") return avx2_codecs;
#endif
  return baseline_codecs;
}

uint32_t magnitude(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof(bits));
  return bits & 0x7fffffff;
}

// Reorders the magnitudes.
uint32_t nth_largest(std::vector<uint32_t>& magnitudes, size_t n) {
  std::nth_element(magnitudes.begin(), magnitudes.begin() + n, magnitudes.end(), std::greater<>());
  return magnitudes[n];
}

// From a sample, a magnitude that somewhat more than `kept` elements are very likely to reach.
uint32_t guess_least(const float* values, const float* residual, size_t count, size_t kept) {
  std::vector<uint32_t> sample(std::min<size_t>(count / 16, 4096));
  double expected = double(sample.size()) * kept / count;
  size_t place = expected + 4 * std::sqrt(expected) + 2;
  if (place >= sample.size()) return 0;
  for (uint32_t i = 0; i < sample.size(); ++i) {
    size_t index = uint64_t(i * 0x9e3779b9u) * count >> 32;  // In step with no row length.
    sample[i] = magnitude(values[index] + residual[index]);
  }
  return nth_largest(sample, place);
}

// Of equal elements the first are taken. If too few are not zero, zeros at index 0 fill the wire.
void select(const CodecKernels& kernels, float* wire, const float* values, float* residual,
            size_t count, size_t kept) {
  std::memset(wire, 0, kept * (sizeof(float) + sizeof(uint32_t)));
  if (!count || !kept) return;
  std::unique_ptr<uint32_t[]> found(new uint32_t[count]);  // Few of its pages are ever touched.
  uint32_t least = std::max(1u, guess_least(values, residual, count, kept));
  size_t length = kernels.sift(found.get(), values, residual, count, least);
  if (length < kept && least > 1)
    length = kernels.sift(found.get(), nullptr, residual, count, least = 1);

  size_t ties = kept;
  if (length > kept) {
    std::vector<uint32_t> magnitudes(length);
    for (size_t i = 0; i < length; ++i) magnitudes[i] = magnitude(residual[found[i]]);
    least = nth_largest(magnitudes, kept - 1);
    ties = std::count(magnitudes.begin(), magnitudes.begin() + kept, least);
  }
  uint32_t* indices = reinterpret_cast<uint32_t*>(wire + kept);
  for (size_t i = 0; i < length; ++i) {
    float& value = residual[found[i]];
    if (magnitude(value) < least || (magnitude(value) == least && !ties)) continue;
    ties -= magnitude(value) == least;
    *wire++ = value, *indices++ = found[i];
    value = 0;
  }
}

struct Codecs {
  const CodecKernels& kernels;

  explicit Codecs(Name instruction_set) : kernels(find_codecs(instruction_set)) {}

  const HalfKernels& halves(Name name) const {
    if (name != "bf16" && name != "fp16") throw std::invalid_argument("no format " + name);
    return name == "bf16" ? kernels.bf16 : kernels.fp16;
  }

  const BlockKernels& blocks(Name name) const {
    if (name != "int8" && name != "sign") throw std::invalid_argument("no format " + name);
    return name == "int8" ? kernels.int8 : kernels.sign;
  }
};

std::vector<float*> guesses_for(const LowRankBucket& bucket,
                                const std::vector<Address>& addresses) {
  if (addresses.size() != bucket.matrices())
    throw std::invalid_argument("each matrix needs a guess");
  std::vector<float*> guesses;
  for (Address address : addresses) guesses.push_back(at(address));
  return guesses;
}

void bind_low_rank(nb::module_& m) {
  using Self = LowRankBucket;
  using Guesses = const std::vector<Address>&;
  nb::class_<Self> bucket(m, "LowRankBucket");
  auto def = [&](const char* name, auto function) { bucket.def(name, function, Unlocked()); };

  bucket.def("__init__",
             [](Self* self, const Codecs& codecs, size_t rank,
                const std::vector<std::tuple<size_t, size_t, size_t, Address>>& rows,
                const std::vector<std::tuple<size_t, size_t>>& spans, double ridge, double stir) {
               std::vector<Self::Matrix> matrices;
               std::vector<Self::Whole> whole;
               for (auto [start, height, width, noise] : rows)
                 matrices.push_back({start, {height, width, rank}, at<double>(noise)});
               for (auto [start, count] : spans) whole.push_back({start, count});
               new (self) Self(codecs.kernels, std::move(matrices), std::move(whole), ridge, stir);
             });
  def("project", [](Self& self, Address first, Address values, Address residual, Guesses guesses,
                    float factor) {
    self.project(at(first), at(values), at(residual), guesses_for(self, guesses).data(), factor);
  });
  def("fit", [](Self& self, Address second, Address first, Address residual, float factor) {
    return self.fit(at(second), at(first), at(residual), factor);
  });
  def("expand", [](Self& self, Address values, Address residual, Address first, Address second,
                   Guesses guesses) {
    return self.expand(at(values), at(residual), at(first), at(second),
                       guesses_for(self, guesses).data());
  });
}

}  // namespace

void bind_codecs(nb::module_& m) {
  using Self = const Codecs&;
  nb::class_<Codecs> codecs(m, "Codecs");
  auto def = [&](const char* name, auto function) { codecs.def(name, function, Unlocked()); };

  codecs.def(nb::init<Name>());
  def("peak",
      [](Self self, Address values, size_t count) { return self.kernels.peak(at(values), count); });
  def("narrow", [](Self self, Name name, Address out, Address values, size_t count, float factor) {
    self.halves(name).narrow(at<uint16_t>(out), at(values), count, factor);
  });
  def("widen", [](Self self, Name name, Address out, Address halves, size_t count, float factor) {
    self.halves(name).widen(at(out), at<uint16_t>(halves), count, factor);
  });
  def("encode", [](Self self, Name name, Address wire, Address values, Address residual,
                   Address bounds, size_t blocks) {
    self.blocks(name).encode(at<char>(wire), at(values), at(residual), at<int64_t>(bounds), blocks);
  });
  def("decode", [](Self self, Name name, Address values, Address wire, Address bounds,
                   size_t blocks, size_t senders, float factor) {
    return self.blocks(name).decode(at(values), at<char>(wire), at<int64_t>(bounds), blocks,
                                    senders, factor);
  });
  def("select",
      [](Self self, Address wire, Address values, Address residual, size_t count, size_t kept) {
        select(self.kernels, at(wire), at(values), at(residual), count, kept);
      });
  bind_low_rank(m);
}

}  // namespace ringway
