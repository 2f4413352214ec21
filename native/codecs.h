// The gradient codecs' passes over memory. ringway/_train/codecs has each again in plain PyTorch.
//
// Whatever turns received bytes into gradients gives the same bits in every instruction set and in
// PyTorch, so that ranks on unlike hardware stay equal.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ringway {

// A 16-bit format. Both ways, the float32 is multiplied by `factor`.
struct HalfKernels {
  void (*narrow)(uint16_t* halves, const float* values, size_t count, float factor);
  void (*widen)(float* values, const uint16_t* halves, size_t count, float factor);
};

// A format whose record for a block is a float32 scale, and then a code for each of kBlock
// elements. Block b is the elements from bounds[b] up to bounds[b + 1], with zeros to fill it up.
constexpr size_t kBlock = 256;

struct BlockKernels {
  // With a `residual`, this encodes values + residual, and leaves there what the codes miss.
  void (*encode)(char* wire, const float* values, float* residual, const int64_t* bounds,
                 size_t blocks);
  // Sets `values` to `factor` times the sum of the senders' blocks, which lie one sender after the
  // other. Returns whether all scales were finite.
  bool (*decode)(float* values, const char* wire, const int64_t* bounds, size_t blocks,
                 size_t senders, float factor);
};

// A matrix, with factors `left` of [rank, rows] and `right` of [rank, columns].
struct LowRank {
  size_t rows, columns, rank;
};

struct CodecKernels {
  HalfKernels bf16, fp16;
  BlockKernels int8, sign;

  // A magnitude is a float32's bits without the sign. They order as the numbers do, with NaN last.
  uint32_t (*peak)(const float* values, size_t count);
  // Adds `values`, unless null, to `residual`, and lists where its magnitude is at least `least`.
  // `found` has room for `count`.
  size_t (*sift)(uint32_t* found, const float* values, float* residual, size_t count,
                 uint32_t least);

  // residual += values, and then left = right · residualᵀ.
  void (*project)(float* left, const float* values, float* residual, const float* right, LowRank);
  // right = left · residual.
  void (*project_back)(float* right, const float* residual, const float* left, LowRank);
  // values = leftᵀ · right, and residual -= leftᵀ · own.
  void (*expand)(float* values, float* residual, const float* left, const float* right,
                 const float* own, LowRank);
};

extern const CodecKernels baseline_codecs, avx2_codecs, avx512_codecs;

}  // namespace ringway
