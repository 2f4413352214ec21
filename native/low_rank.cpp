#include "low_rank.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace ringway {
namespace {

class Rows {
 public:
  Rows(const float* numbers, size_t count, size_t length)
      : numbers_(numbers, numbers + count * length), length_(length) {}

  double* operator[](size_t row) { return numbers_.data() + row * length_; }

  double dot(size_t a, size_t b) {
    constexpr size_t kSums = 8;
    const double *x = (*this)[a], *y = (*this)[b];
    double sums[kSums] = {}, total = 0;
    size_t i = 0;
    for (; i + kSums <= length_; i += kSums)
      for (size_t j = 0; j < kSums; ++j) sums[j] += x[i + j] * y[i + j];
    for (; i < length_; ++i) total += x[i] * y[i];
    for (double sum : sums) total += sum;
    return total;
  }

  void add(size_t row, double weight, const double* other) {
    double* x = (*this)[row];
    for (size_t i = 0; i < length_; ++i) x[i] += weight * other[i];
  }

  void scale(size_t row, double factor) {
    double* x = (*this)[row];
    for (size_t i = 0; i < length_; ++i) x[i] *= factor;
  }

  // Divides the row by its norm, or by `least` if that is greater, and returns the divisor.
  double normalise(size_t row, double least) {
    double norm = std::max(std::sqrt(dot(row, row)), least);
    scale(row, 1 / norm);
    return norm;
  }

  void write(float* out) const { std::copy(numbers_.begin(), numbers_.end(), out); }

 private:
  std::vector<double> numbers_;
  size_t length_;
};

// `dual` times a matrix is the right factor that best goes with `left`. `root` is the Cholesky
// factor of left's Gram matrix.
void find_dual(float* dual, double* root, const float* left, size_t rank, size_t rows,
               double ridge) {
  constexpr double faint = 1e-24;  // As in factors.py.
  auto lower = [&](size_t i, size_t j) -> double& { return root[i * rank + j]; };
  Rows units(left, rank, rows);
  std::vector<double> norms(rank);
  std::fill_n(root, rank * rank, 0.0);
  for (size_t i = 0; i < rank; ++i) {
    norms[i] = units.normalise(i, faint);
    if (norms[i] == faint) units.scale(i, 0);
    for (size_t j = 0; j <= i; ++j) {
      double rest = units.dot(i, j);
      for (size_t k = 0; k < j; ++k) rest -= lower(i, k) * lower(j, k);
      lower(i, j) = j < i ? rest / lower(j, j) : std::sqrt(std::max(rest, 0.0) + ridge);
    }
  }
  // Divide by the Gram matrix: by its root, and then by the root's transpose.
  for (size_t i = 0; i < rank; ++i) {
    for (size_t j = 0; j < i; ++j) units.add(i, -lower(i, j), units[j]);
    units.scale(i, 1 / lower(i, i));
  }
  for (size_t i = rank; i-- > 0;) {
    for (size_t j = i + 1; j < rank; ++j) units.add(i, -lower(j, i), units[j]);
    units.scale(i, 1 / lower(i, i));
  }
  for (size_t i = 0; i < rank; ++i) {
    units.scale(i, 1 / norms[i]);
    for (size_t j = 0; j <= i; ++j) lower(i, j) *= norms[i];
  }
  units.write(dual);
}

// The rows of rootᵀ · right, stirred with noise and made orthonormal.
void next_guess(float* guess, const double* root, const float* right, const double* noise,
                size_t rank, size_t columns, double stir) {
  Rows directions(right, rank, columns);
  for (size_t i = 0; i < rank; ++i) {
    directions.scale(i, root[i * rank + i]);
    for (size_t j = i + 1; j < rank; ++j) directions.add(i, root[j * rank + i], directions[j]);
    directions.normalise(i, 1e-300);
    directions.add(i, stir, noise + i * columns);
    for (size_t j = 0; j < i; ++j) directions.add(i, -directions.dot(i, j), directions[j]);
    directions.normalise(i, 1e-300);
  }
  directions.write(guess);
}

bool finite(const CodecKernels& kernels, const float* values, size_t count) {
  return kernels.peak(values, count) < 0x7f800000;
}

}  // namespace

LowRankBucket::LowRankBucket(const CodecKernels& kernels, std::vector<Matrix> matrices,
                             std::vector<Whole> whole, double ridge, double stir)
    : kernels_(kernels),
      matrices_(std::move(matrices)),
      whole_(std::move(whole)),
      ridge_(ridge),
      stir_(stir) {
  size_t rights = 0;
  for (const auto& [start, shape, noise] : matrices_) {
    first_count_ += shape.rank * shape.rows;
    rights += shape.rank * shape.columns;
    roots_.emplace_back(shape.rank * shape.rank);
  }
  for (const Whole& part : whole_) first_count_ += part.count;
  own_.resize(rights);
}

void LowRankBucket::project(float* first, const float* values, float* residual,
                            float* const* guesses, float factor) const {
  float* next = first;
  for (const auto& [start, shape, noise] : matrices_) {
    kernels_.project(next, values + start, residual + start, *guesses++, shape);
    next += shape.rank * shape.rows;
  }
  for (auto [start, count] : whole_) next = std::copy_n(values + start, count, next);
  for (size_t i = 0; i < first_count_; ++i) first[i] *= factor;
}

bool LowRankBucket::fit(float* second, const float* first, const float* residual, float factor) {
  if (!finite(kernels_, first, first_count_)) return false;
  float* own = own_.data();
  auto root = roots_.begin();
  for (const auto& [start, shape, noise] : matrices_) {
    std::vector<float> dual(shape.rank * shape.rows);
    find_dual(dual.data(), root++->data(), first, shape.rank, shape.rows, ridge_);
    kernels_.project_back(own, residual + start, dual.data(), shape);
    first += shape.rank * shape.rows, own += shape.rank * shape.columns;
  }
  for (size_t i = 0; i < own_.size(); ++i) second[i] = own_[i] * factor;
  return true;
}

bool LowRankBucket::expand(float* values, float* residual, const float* first, const float* second,
                           float* const* guesses) const {
  if (!finite(kernels_, second, own_.size())) return false;
  const float* own = own_.data();
  auto root = roots_.begin();
  for (const auto& [start, shape, noise] : matrices_) {
    next_guess(*guesses++, root++->data(), second, noise, shape.rank, shape.columns, stir_);
    kernels_.expand(values + start, residual + start, first, second, own, shape);
    first += shape.rank * shape.rows;
    second += shape.rank * shape.columns, own += shape.rank * shape.columns;
  }
  for (auto [start, count] : whole_) {
    std::copy_n(first, count, values + start);
    first += count;
  }
  return true;
}

}  // namespace ringway
