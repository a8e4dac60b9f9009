#include "learner/initial_weights.h"

#include <algorithm>

#include "runtime/data/safetensors.h"
#include "runtime/store/checkpoint.h"
#include "runtime/store/run_files.h"

namespace troupe::learner {
namespace {

absl::Status Overlay(const Store& store, Tensors& fresh) {
  TROUPE_ASSIGN_OR_RETURN(const std::string bytes, store.Read(run_files::kInitialWeights));
  TROUPE_ASSIGN_OR_RETURN(Tensors given, DecodeSafetensors(bytes));
  for (wire::Tensor& tensor : fresh) {
    const auto found = std::ranges::find(given, tensor.name(), &wire::Tensor::name);
    if (found == given.end()) {
      if (!tensor.name().starts_with(kPolicyPrefix)) continue;
      return absl::DataLossError(absl::StrCat("it has no ", tensor.name()));
    }
    TROUPE_RETURN_IF_ERROR(
        CheckLayout(*found, tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()}));
    tensor = *found;
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status TakeInitialWeights(const Store& store, Tensors& fresh) {
  const absl::Status status = Overlay(store, fresh);
  if (status.ok()) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("cannot start from ",
                                          store.Describe(run_files::kInitialWeights),
                                          " (train.init_from): ", status.message()));
}

}  // namespace troupe::learner
