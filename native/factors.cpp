#include "factors.h"

#include <algorithm>
#include <cmath>
#include <vector>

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

}  // namespace

void find_dual(float* dual, double* root, const float* left, size_t rank, size_t rows,
               double ridge) {
  auto lower = [&](size_t i, size_t j) -> double& { return root[i * rank + j]; };
  Rows units(left, rank, rows);
  std::vector<double> norms(rank);
  std::fill_n(root, rank * rank, 0.0);
  for (size_t i = 0; i < rank; ++i) {
    norms[i] = units.normalise(i, 1e-30);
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

void next_guess(float* guess, const double* root, const float* right, const double* start,
                size_t rank, size_t columns, double stir) {
  Rows directions(right, rank, columns);
  for (size_t i = 0; i < rank; ++i) {
    directions.scale(i, root[i * rank + i]);
    for (size_t j = i + 1; j < rank; ++j) directions.add(i, root[j * rank + i], directions[j]);
    directions.normalise(i, 1e-300);
    directions.add(i, stir, start + i * columns);
    for (size_t j = 0; j < i; ++j) directions.add(i, -directions.dot(i, j), directions[j]);
    directions.normalise(i, 1e-300);
  }
  directions.write(guess);
}

}  // namespace ringway
