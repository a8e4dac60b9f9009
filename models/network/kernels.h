#pragma once

#include <cstdint>

namespace troupe::fused {

// A view of floats whose rows are `stride` apart.
template <typename T>
struct MatrixView {
  T* data = nullptr;
  int64_t stride = 0;

  T* row(int64_t index) const { return data + index * stride; }
  MatrixView<const T> view() const { return {data, stride}; }
};
using Matrix = MatrixView<float>;
using ConstMatrix = MatrixView<const float>;

// How a product p reaches its place c.
enum class Finish : uint8_t {
  kStore,  // c = p
  kAdd,    // c += p
  // c = f(p)
  kRelu,
  kTanh,
  kElu,
  // c = p * f'(x), where c held f(x). Gradients thus replace the activations that they follow.
  kReluGradient,
  kTanhGradient,
  kEluGradient,
};

// c[rows, columns] = finish(a[rows, depth] * b[depth, columns] + bias[columns]).
struct Product {
  ConstMatrix a;
  bool transpose_a = false;  // `a` is stored as [depth, rows].
  ConstMatrix b;
  const float* bias = nullptr;  // Null for none.
  Matrix c;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  Finish finish = Finish::kStore;
};

// The SIMD routines of one instruction set. In both products, the operations that make an element
// of `c`, and their order, are the same for every row and every number of rows.
struct Kernels {
  int64_t lanes;

  // Reads exactly `a`. Rounds `columns` up to whole vectors, for which b, bias and c need room.
  void (*multiply)(const Product& product);

  // For few columns: `b` is stored as [columns, depth], and vectors run along the depth. Touches
  // nothing outside the shapes. It neither transposes `a` nor finishes other than by kStore.
  void (*multiply_narrow)(const Product& product);

  // These touch nothing outside the shapes. `rows` and `columns` describe `from`.
  void (*copy)(ConstMatrix from, int64_t rows, int64_t columns, Matrix to);
  void (*transpose)(ConstMatrix from, int64_t rows, int64_t columns, Matrix to);

  // Adds the other rows to the first, in order. Rounds `columns` up to whole vectors.
  void (*fold_rows)(Matrix matrix, int64_t rows, int64_t columns);
};

// The kernels of the best instruction set that this CPU has.
const Kernels& BestKernels();

}  // namespace troupe::fused
