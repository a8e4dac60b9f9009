#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "models/network/layer_kernels.h"
#include "runtime/base/range.h"
#include "runtime/device/device.h"

namespace troupe {

enum class Backend : uint8_t { kFused, kLibTorch, kKernels };

// A multilayer perceptron whose last layer is linear. Its parameters are one flat array: for each
// layer in turn, a row-major [inputs, outputs] kernel and then a bias.
struct MlpSpec {
  std::vector<int64_t> sizes;  // The input, each hidden layer, the output.
  Activation activation = Activation::kTanh;
  bool bfloat16 = false;  // Within the network; what goes in and out is float32.

  int64_t layers() const { return std::ssize(sizes) - 1; }
  int64_t inputs() const { return sizes.front(); }
  int64_t outputs() const { return sizes.back(); }

  int64_t KernelOffset(int64_t layer) const {
    int64_t offset = 0;
    for (int64_t i = 0; i < layer; ++i) offset += (sizes[i] + 1) * sizes[i + 1];
    return offset;
  }
  int64_t BiasOffset(int64_t layer) const { return KernelOffset(layer + 1) - sizes[layer + 1]; }
  int64_t ParameterCount() const { return KernelOffset(layers()); }
};

// A differentiable function of rows. All arrays are dense and row-major, with any alignment,
// and in the device's memory. Call SetParameters, then Forward and Backward in any order, from one
// thread at a time.
class Network {
 public:
  // Given the outputs of `rows`, writes the loss's gradient with respect to them. Both pointers are
  // at the first of those rows. It is called for disjoint ranges, perhaps on several threads at
  // once, so that a back end can finish a tile while the tile is in cache.
  using Loss = absl::FunctionRef<void(Range rows, const float* outputs, float* output_gradients)>;

  virtual ~Network() = default;

  // The parameters must outlive their use. Call it again after changing them.
  virtual void SetParameters(std::span<const float> parameters) = 0;

  virtual void Forward(Device device, const float* inputs, int64_t rows, float* outputs) = 0;

  // Runs forward, through `loss`, and backward. Overwrites `gradients` with the sum over the rows
  // (zeros for no rows) unless it is empty, and `input_gradients` unless it is null.
  virtual void Backward(Device device, const float* inputs, int64_t rows, Loss loss,
                        std::span<float> gradients, float* input_gradients) = 0;
};

// With kFused, a row's output does not depend on the rows around it, and no result depends on the
// number of threads. kLibTorch loads its module on first use, which can fail.
absl::StatusOr<std::unique_ptr<Network>> MakeNetwork(const MlpSpec& spec, Backend backend,
                                                     Stream* stream = nullptr);

}  // namespace troupe
