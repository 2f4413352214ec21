// The small linear algebra of PowerSGD, on factors of [rank, length], in double precision.
// In PyTorch it is a dozen calls for each matrix, which take as long as a pass over the matrix.
#pragma once

#include <cstddef>

namespace ringway {

// Sets `dual` to the factor whose product with a matrix is the right factor that best goes with
// `left`, and `root`, of [rank, rank], to the Cholesky factor of left's Gram matrix.
void find_dual(float* dual, double* root, const float* left, size_t rank, size_t rows,
               double ridge);

// Sets `guess` to the rows of rootᵀ · right, each of length 1 and with `stir` times `start` added,
// and then made orthonormal.
void next_guess(float* guess, const double* root, const float* right, const double* start,
                size_t rank, size_t columns, double stir);

}  // namespace ringway
