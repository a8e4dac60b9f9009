#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "models/language/architecture.h"
#include "models/language/libtorch/attention.h"
#include "models/language/libtorch/parameters.h"
#include "models/language/model.h"

namespace troupe::language {

// Its gradient is undefined if it is frozen, and its value too if the model has none.
struct Weight {
  at::Tensor value;
  at::Tensor gradient;
};

// Where a transformer finds parameters. `gradients` may be null.
struct Source {
  const Layout* layout;
  const TensorSet* values;
  const TensorSet* gradients = nullptr;
};

// Throws InvalidArgument if there are no tokens, or one is outside the vocabulary.
void CheckTokens(const Architecture& architecture, std::span<const Token> tokens);

// The model's arithmetic over packed tokens, as a view of parameters that others own. The residual
// stream and the norms are in float32, and matrix products in the weights' type.
//
// The backward pass is written out, since autograd would keep twice the activations, and would copy
// each weight's gradient before adding it.
class Transformer {
 public:
  // What a layer's backward pass needs.
  struct Activations {
    at::Tensor input;
    at::Tensor raw_queries;  // Before their norms, if they have any.
    at::Tensor raw_keys;
    Heads heads;
    at::Tensor attended;
    at::Tensor middle;
    at::Tensor gate;
    at::Tensor up;
  };

  struct Rotation {
    at::Tensor cosines;
    at::Tensor sines;
  };

  struct Tape {
    bool inputs_only = false;  // Activation checkpointing.
    at::Tensor tokens = {};
    Rotation rotation = {};
    std::vector<Activations> layers = {};
    at::Tensor last = {};
  };

  using Attend = absl::FunctionRef<at::Tensor(int64_t layer, const Heads& heads)>;

  // The first two arguments must outlive it.
  Transformer(const Architecture& architecture, const ModelSpec& model,
              const std::vector<Source>& sources);

  // The final hidden states of the tokens in `rows`, or of all if it is undefined. `tape` may be
  // null.
  at::Tensor Forward(const std::vector<int64_t>& tokens, const std::vector<int64_t>& positions,
                     const at::Tensor& rows, Attend attend, Tape* tape) const;
  // Adds to the weights' gradients, and frees the tape as it goes.
  void Backward(Tape tape, const at::Tensor& rows, const PackedAttention& attention,
                const at::Tensor& gradient) const;

  // In float32, and divided by the temperature.
  at::Tensor Logits(const at::Tensor& hidden, double temperature) const;
  // Returns the gradient of `hidden`, given that of the logits before their division.
  at::Tensor LogitsBackward(const at::Tensor& hidden, const at::Tensor& gradient) const;

 private:
  struct Linear {
    Weight weight;
    Weight bias;
    Weight lora_a;
    Weight lora_b;
  };

  struct Layer {
    Weight input_norm;
    Weight middle_norm;
    Weight query_norm;
    Weight key_norm;
    std::array<Linear, kProjections> linears;
  };

  at::Tensor Apply(const Linear& linear, const at::Tensor& x) const;
  // Adds the gradient of x to `sum`, which starts undefined.
  void ApplyBackward(const Linear& linear, const at::Tensor& x, const at::Tensor& gradient,
                     at::Tensor& sum) const;

  at::Tensor InverseSize(const at::Tensor& x) const;
  at::Tensor Norm(const Weight& weight, const at::Tensor& x) const;
  at::Tensor NormBackward(const Weight& weight, const at::Tensor& x,
                          const at::Tensor& gradient) const;

  // All of a layer but its last product, which the backward pass does not need.
  Activations Activate(int64_t index, const at::Tensor& input, const Rotation& rotation,
                       Attend attend) const;
  // These add the gradient of a branch's input to that of the residual stream.
  void MlpBackward(const Layer& layer, const Activations& saved, const at::Tensor& stream) const;
  void AttentionBackward(const Layer& layer, const Activations& saved, const Rotation& rotation,
                         const PackedAttention& attention, const at::Tensor& stream) const;

  const Architecture& architecture_;
  const ModelSpec& model_;
  Weight embedding_;
  std::vector<Layer> layers_;
  Weight final_norm_;
  Linear head_;
  at::ScalarType type_;
};

}  // namespace troupe::language
