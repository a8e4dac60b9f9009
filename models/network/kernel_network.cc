#include "models/network/kernel_network.h"

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/device/buffer.h"

namespace troupe {
namespace {

class KernelNetwork final : public Network {
 public:
  explicit KernelNetwork(MlpSpec spec)
      : spec_(std::move(spec)), outputs_(spec_.layers()), x_(spec_.layers() + 1) {}

  void SetParameters(std::span<const float> parameters) override {
    parameters_ = parameters.data();
  }

  void Forward(Device device, const float* inputs, int64_t rows, float* outputs) override {
    x_[0] = inputs;
    for (int64_t i = 0; i < spec_.layers(); ++i) {
      const bool last = i + 1 == spec_.layers();
      const int64_t size = rows * spec_.sizes[i + 1];
      float* y = last ? outputs : outputs_[i].Get(device, size);
      ForEach(device, size, LayerForward{Layer(i), !last, spec_.activation, x_[i], y});
      x_[i + 1] = y;
    }
  }

  void Backward(Device device, const float* inputs, int64_t rows, Loss loss,
                std::span<float> gradients, float* input_gradients) override {
    constexpr int64_t kMaxParts = 64;
    const int64_t widest = rows * std::ranges::max(spec_.sizes);
    float* d_y = gradients_[0].Get(device, widest);
    float* d_x = gradients_[1].Get(device, widest);
    Forward(device, inputs, rows, outputs_.back().Get(device, rows * spec_.outputs()));
    if (rows > 0) loss({0, rows}, x_.back(), d_y);
    for (int64_t i = spec_.layers() - 1; i >= 0; --i) {
      const DenseLayer layer = Layer(i);
      const int64_t size = gradients.empty() ? 0 : (layer.inputs + 1) * layer.outputs;
      const int64_t parts = std::min(kMaxParts, CeilDiv(rows, 32));
      float* partial = parts_.Get(device, parts * size);
      ForEach(device, parts * size,
              LayerGradientParts{layer.inputs, layer.outputs, rows, parts, x_[i], d_y, partial});
      if (size > 0) {
        ForEach(device, size, AddParts{parts, size, partial, &gradients[spec_.KernelOffset(i)]});
      }
      if (i == 0) d_x = input_gradients;
      if (d_x == nullptr) continue;
      ForEach(device, rows * layer.inputs,
              LayerBackward{layer, i > 0, spec_.activation, x_[i], d_y, d_x});
      std::swap(d_x, d_y);
    }
  }

 private:
  DenseLayer Layer(int64_t i) const {
    return {spec_.sizes[i], spec_.sizes[i + 1], parameters_ + spec_.KernelOffset(i)};
  }

  const MlpSpec spec_;
  const float* parameters_ = nullptr;
  std::vector<Scratch<float>> outputs_;
  std::vector<const float*> x_;  // Each layer's input, and then the output.
  std::array<Scratch<float>, 2> gradients_;
  Scratch<float> parts_;
};

}  // namespace

std::unique_ptr<Network> MakeKernelNetwork(const MlpSpec& spec) {
  return std::make_unique<KernelNetwork>(spec);
}

}  // namespace troupe
