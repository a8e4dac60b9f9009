#pragma once

#include <cstdint>
#include <vector>

#include "models/network/aligned_floats.h"
#include "models/network/kernels.h"
#include "models/network/network.h"

namespace troupe::fused {

// An MLP's parameters in the layout that the kernels want, and its passes over one tile of rows.
// Threads may call the const methods at once, each with a workspace of its own.
class PackedMlp {
 public:
  // One tile's intermediate values.
  struct Workspace {
    AlignedFloats activations;
    // Backward alone uses these. The first two are dense, as the loss wants them.
    AlignedFloats outputs;
    AlignedFloats output_gradients;
    AlignedFloats input_gradients;
  };

  PackedMlp(const MlpSpec& spec, const Kernels& kernels);

  // The most rows that a pass takes.
  int64_t tile_rows() const { return tile_rows_; }
  // The floats in packed parameters or gradients: a whole number of cache lines.
  int64_t packed_size() const { return packed_size_; }

  void Pack(const float* parameters);
  void Unpack(const float* packed, float* flat) const;

  // Each allocates what its pass needs and `workspace` lacks.
  void ReserveForward(Workspace& workspace) const;
  void ReserveBackward(Workspace& workspace, bool input_gradients) const;

  // Brings the transposed kernels up to date. Call it between Pack and Backward.
  void PrepareBackward(bool input_gradients);

  void Forward(const float* inputs, int64_t rows, Workspace& workspace, float* outputs) const;

  // Follows Forward on the same rows, and starts from the workspace's output gradients. Adds to the
  // packed `gradients`, and overwrites `input_gradients`. Either may be null.
  void Backward(const float* inputs, int64_t rows, Workspace& workspace, float* gradients,
                float* input_gradients) const;

 private:
  struct Layer {
    int64_t inputs = 0;
    int64_t outputs = 0;
    // Its outputs would leave most of a vector empty, so its kernel is packed as [outputs, inputs].
    bool narrow = false;
    int64_t kernel_stride = 0;
    // Offsets into packed arrays, and into a workspace's activations.
    int64_t kernel = 0;
    int64_t bias = 0;
    int64_t activations = 0;
    // The kernel as [outputs, inputs], made when Backward first needs it.
    AlignedFloats transposed;
    bool transposed_is_current = false;
  };

  bool IsNarrow(int64_t columns) const { return 2 * columns <= kernels_.lanes; }
  ConstMatrix Kernel(const Layer& layer) const;
  ConstMatrix TransposedKernel(const Layer& layer) const;
  static Matrix Activations(const Layer& layer, Workspace& workspace);

  void AddParameterGradients(const Layer& layer, ConstMatrix inputs, ConstMatrix deltas,
                             int64_t rows, float* gradients) const;
  void WriteInputGradients(ConstMatrix deltas, int64_t rows, Workspace& workspace,
                           float* input_gradients) const;

  const Kernels& kernels_;
  Activation activation_;
  int64_t tile_rows_;
  std::vector<Layer> layers_;
  int64_t packed_size_ = 0;
  int64_t activations_size_ = 0;
  AlignedFloats parameters_;
};

}  // namespace troupe::fused
