#include "runtime/data/safetensors.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "tools/export/formats.h"

namespace troupe::deploy {

std::string AsSafetensors(const FrozenPolicy& policy, std::string_view description) {
  Tensors tensors;
  const auto add = [&](std::string_view name, const std::vector<float>& values,
                       const Shape& shape) {
    if (!values.empty()) std::ranges::copy(values, AddTensor<float>(tensors, name, shape).begin());
  };
  const auto add_vector = [&](std::string_view name, const std::vector<float>& values) {
    add(name, values, {std::ssize(values)});
  };
  add_vector("normalizer.mean", policy.mean);
  add_vector("normalizer.inverse_std", policy.inverse_std);
  for (size_t i = 0; i < policy.layers.size(); ++i) {
    const FrozenPolicy::Layer& layer = policy.layers[i];
    add(absl::StrCat("layers.", i, ".weight"), layer.weight, {layer.outputs, layer.inputs});
    add_vector(absl::StrCat("layers.", i, ".bias"), layer.bias);
  }
  add_vector("action.low", policy.low);
  add_vector("action.high", policy.high);
  std::string header;
  return absl::StrJoin(
      SafetensorsPieces(tensors, header, {{kDescriptionKey, std::string(description)}}), "");
}

}  // namespace troupe::deploy
