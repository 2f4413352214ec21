// PowerSGD's three stages for one bucket, before, between and after its two all-reduces.
// ringway/_train/codecs/factors.py has the same in PyTorch, and explains them.
//
// Each pass over a matrix empties the cache, which makes every call from Python after it slow. So a
// stage is one call for the whole bucket.
#pragma once

#include <cstddef>
#include <vector>

#include "codecs.h"

namespace ringway {

class LowRankBucket {
 public:
  struct Matrix {
    size_t start;
    LowRank shape;
    const double* noise;  // [rank, columns]
  };
  struct Whole {
    size_t start, count;
  };

  LowRankBucket(const CodecKernels& kernels, std::vector<Matrix> matrices, std::vector<Whole> whole,
                double ridge, double stir);

  size_t matrices() const { return matrices_.size(); }

  void project(float* first, const float* values, float* residual, float* const* guesses,
               float factor) const;
  // These two return false, and do nothing, if the all-reduce before them gave an inf or a NaN.
  bool fit(float* second, const float* first, const float* residual, float factor);
  bool expand(float* values, float* residual, const float* first, const float* second,
              float* const* guesses) const;

 private:
  const CodecKernels& kernels_;
  std::vector<Matrix> matrices_;
  std::vector<Whole> whole_;
  double ridge_, stir_;
  size_t first_count_ = 0;
  std::vector<float> own_;                  // This rank's right factors.
  std::vector<std::vector<double>> roots_;  // For each matrix, [rank, rank].
};

}  // namespace ringway
