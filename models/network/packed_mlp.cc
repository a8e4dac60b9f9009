#include "models/network/packed_mlp.h"

#include <cstdint>

namespace troupe::fused {
namespace {

// A small network's tile stays in the first-level cache. A large one's parameters and gradients
// come from further away for every tile, so it takes more rows at a time.
int64_t TileRows(const MlpSpec& spec) {
  constexpr int64_t kSmallParameters = 16384;
  return spec.ParameterCount() <= kSmallParameters ? 48 : 192;
}

Finish ForwardFinish(Activation activation) {
  if (activation == Activation::kRelu) return Finish::kRelu;
  return activation == Activation::kTanh ? Finish::kTanh : Finish::kElu;
}

Finish BackwardFinish(Activation activation) {
  if (activation == Activation::kRelu) return Finish::kReluGradient;
  return activation == Activation::kTanh ? Finish::kTanhGradient : Finish::kEluGradient;
}

void Reserve(AlignedFloats& floats, int64_t size) {
  if (floats.empty()) floats = AlignedFloats::Zeros(size);
}

}  // namespace

PackedMlp::PackedMlp(const MlpSpec& spec, const Kernels& kernels)
    : kernels_(kernels),
      activation_(spec.activation),
      tile_rows_(TileRows(spec)),
      layers_(spec.layers()) {
  for (int64_t i = 0; i < spec.layers(); ++i) {
    Layer& layer = layers_[i];
    layer.inputs = spec.sizes[i];
    layer.outputs = spec.sizes[i + 1];
    // A narrow layer reads its inputs in whole vectors, which the caller's array does not allow.
    layer.narrow = i > 0 && i == spec.layers() - 1 && IsNarrow(layer.outputs);
    layer.kernel_stride = PaddedStride(layer.narrow ? layer.inputs : layer.outputs);
    layer.kernel = packed_size_;
    layer.bias = layer.kernel + (layer.narrow ? layer.outputs : layer.inputs) * layer.kernel_stride;
    packed_size_ = layer.bias + PaddedStride(layer.outputs);
    layer.activations = activations_size_;
    if (!layer.narrow) activations_size_ += tile_rows_ * PaddedStride(layer.outputs);
  }
  parameters_ = AlignedFloats::Zeros(packed_size_);
}

void PackedMlp::Pack(const float* parameters) {
  for (Layer& layer : layers_) {
    const auto move = layer.narrow ? kernels_.transpose : kernels_.copy;
    move({parameters, layer.outputs}, layer.inputs, layer.outputs,
         {parameters_.data() + layer.kernel, layer.kernel_stride});
    parameters += layer.inputs * layer.outputs;
    kernels_.copy({parameters, 0}, 1, layer.outputs, {parameters_.data() + layer.bias, 0});
    parameters += layer.outputs;
    layer.transposed_is_current = false;
  }
}

void PackedMlp::Unpack(const float* packed, float* flat) const {
  for (const Layer& layer : layers_) {
    const ConstMatrix kernel = {packed + layer.kernel, layer.kernel_stride};
    if (layer.narrow) {
      kernels_.transpose(kernel, layer.outputs, layer.inputs, {flat, layer.outputs});
    } else {
      kernels_.copy(kernel, layer.inputs, layer.outputs, {flat, layer.outputs});
    }
    flat += layer.inputs * layer.outputs;
    kernels_.copy({packed + layer.bias, 0}, 1, layer.outputs, {flat, 0});
    flat += layer.outputs;
  }
}

void PackedMlp::ReserveForward(Workspace& workspace) const {
  Reserve(workspace.activations, activations_size_);
}

void PackedMlp::ReserveBackward(Workspace& workspace, bool input_gradients) const {
  ReserveForward(workspace);
  const int64_t dense_size = tile_rows_ * layers_.back().outputs;
  Reserve(workspace.outputs, dense_size);
  // Whole vectors run past the end of a dense row. What they find only reaches padding.
  Reserve(workspace.output_gradients, dense_size + kLineFloats);
  const int64_t inputs = layers_.front().inputs;
  if (input_gradients && !IsNarrow(inputs)) {
    Reserve(workspace.input_gradients, tile_rows_ * PaddedStride(inputs));
  }
}

void PackedMlp::PrepareBackward(bool input_gradients) {
  for (Layer& layer : layers_) {
    const bool first = &layer == &layers_.front();
    const bool needed = first ? input_gradients && !IsNarrow(layer.inputs) : !layer.narrow;
    if (!needed || layer.transposed_is_current) continue;
    const int64_t stride = PaddedStride(layer.inputs);
    Reserve(layer.transposed, layer.outputs * stride);
    kernels_.transpose(Kernel(layer), layer.inputs, layer.outputs,
                       {layer.transposed.data(), stride});
    layer.transposed_is_current = true;
  }
}

void PackedMlp::Forward(const float* inputs, int64_t rows, Workspace& workspace,
                        float* outputs) const {
  const Matrix dense_outputs = {outputs, layers_.back().outputs};
  ConstMatrix values = {inputs, layers_.front().inputs};
  for (const Layer& layer : layers_) {
    const bool last = &layer == &layers_.back();
    const Product product = {.a = values,
                             .b = Kernel(layer),
                             .bias = parameters_.data() + layer.bias,
                             .c = layer.narrow ? dense_outputs : Activations(layer, workspace),
                             .rows = rows,
                             .columns = layer.outputs,
                             .depth = layer.inputs,
                             .finish = last ? Finish::kStore : ForwardFinish(activation_)};
    (layer.narrow ? kernels_.multiply_narrow : kernels_.multiply)(product);
    values = product.c.view();
  }
  if (!layers_.back().narrow) kernels_.copy(values, rows, layers_.back().outputs, dense_outputs);
}

void PackedMlp::Backward(const float* inputs, int64_t rows, Workspace& workspace, float* gradients,
                         float* input_gradients) const {
  // The loss's gradient with respect to the current layer's sums, before the activation.
  ConstMatrix deltas = {workspace.output_gradients.data(), layers_.back().outputs};
  for (int64_t i = std::ssize(layers_) - 1; i > 0; --i) {
    const Layer& layer = layers_[i];
    const Matrix below = Activations(layers_[i - 1], workspace);
    AddParameterGradients(layer, below.view(), deltas, rows, gradients);
    kernels_.multiply({.a = deltas,
                       .b = TransposedKernel(layer),
                       .c = below,
                       .rows = rows,
                       .columns = layer.inputs,
                       .depth = layer.outputs,
                       .finish = BackwardFinish(activation_)});
    deltas = below.view();
  }
  AddParameterGradients(layers_.front(), {inputs, layers_.front().inputs}, deltas, rows, gradients);
  if (input_gradients != nullptr) WriteInputGradients(deltas, rows, workspace, input_gradients);
}

ConstMatrix PackedMlp::Kernel(const Layer& layer) const {
  return {parameters_.data() + layer.kernel, layer.kernel_stride};
}

ConstMatrix PackedMlp::TransposedKernel(const Layer& layer) const {
  if (layer.narrow) return Kernel(layer);
  return {layer.transposed.data(), PaddedStride(layer.inputs)};
}

Matrix PackedMlp::Activations(const Layer& layer, Workspace& workspace) {
  return {workspace.activations.data() + layer.activations, PaddedStride(layer.outputs)};
}

void PackedMlp::AddParameterGradients(const Layer& layer, ConstMatrix inputs, ConstMatrix deltas,
                                      int64_t rows, float* gradients) const {
  if (gradients == nullptr) return;
  kernels_.multiply({.a = layer.narrow ? deltas : inputs,
                     .transpose_a = true,
                     .b = layer.narrow ? inputs : deltas,
                     .c = {gradients + layer.kernel, layer.kernel_stride},
                     .rows = layer.narrow ? layer.outputs : layer.inputs,
                     .columns = layer.narrow ? layer.inputs : layer.outputs,
                     .depth = rows,
                     .finish = Finish::kAdd});
  // A bias is the weight of an input that is always one.
  static constexpr float kOne = 1;
  kernels_.multiply({.a = {&kOne, 0},
                     .transpose_a = true,
                     .b = deltas,
                     .c = {gradients + layer.bias, 0},
                     .rows = 1,
                     .columns = layer.outputs,
                     .depth = rows,
                     .finish = Finish::kAdd});
}

void PackedMlp::WriteInputGradients(ConstMatrix deltas, int64_t rows, Workspace& workspace,
                                    float* input_gradients) const {
  const Layer& layer = layers_.front();
  const Matrix dense = {input_gradients, layer.inputs};
  const Matrix padded = {workspace.input_gradients.data(), PaddedStride(layer.inputs)};
  const bool narrow = IsNarrow(layer.inputs);
  const Product product = {.a = deltas,
                           .b = narrow ? Kernel(layer) : TransposedKernel(layer),
                           .c = narrow ? dense : padded,
                           .rows = rows,
                           .columns = layer.inputs,
                           .depth = layer.outputs};
  if (narrow) return kernels_.multiply_narrow(product);
  kernels_.multiply(product);
  kernels_.copy(padded.view(), rows, layer.inputs, dense);
}

}  // namespace troupe::fused
