#pragma once

#include <cstdint>
#include <span>

#include "models/language/model.h"

// Float32 routines for the CPU, on OpenMP's threads. No result depends on the number of threads or
// on where the operands lie in memory.
namespace troupe::language {

struct Operand {
  const float* data;
  int64_t stride;
  bool transposed;  // It is stored column by column.
};

// c[rows, columns] = a[rows, depth] * b[depth, columns], or += with `add`. No size is zero.
struct MatrixProduct {
  Operand a;
  Operand b;
  float* c;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  bool add;
};

// BLAS repacks the weights at every call, which halves the speed of decoding. This reads them in
// place when there are few rows. A row's result does not depend on the other rows.
void MultiplyMatrices(const MatrixProduct& product);

template <typename Float>
struct AdamWState {
  Float* weights;
  Float* first_moment;
  Float* second_moment;
};

// A step of torch.optim.AdamW. `to` may be `from`.
void StepAdamW(const AdamWStep& step, std::span<const float> gradient, AdamWState<const float> from,
               AdamWState<float> to);

double SumOfSquares(std::span<const float> values);

}  // namespace troupe::language
