#include "runtime/rpc/parcel.h"

#include <algorithm>

#include "runtime/base/status.h"
#include "runtime/data/bulk.h"

namespace troupe {
namespace {

std::vector<wire::Tensor*> WeightTensors(wire::Envelope& envelope) {
  std::vector<wire::Tensor*> tensors;
  const auto add = [&](wire::Weights& weights) {
    for (wire::Tensor& tensor : *weights.mutable_tensors()) tensors.push_back(&tensor);
  };
  if (envelope.has_weights()) add(*envelope.mutable_weights());
  if (envelope.has_start())
    std::ranges::for_each(*envelope.mutable_start()->mutable_weights(), add);
  return tensors;
}

bool HasBulk(const wire::Weights& weights) {
  return std::ranges::any_of(weights.tensors(),
                             [](const wire::Tensor& tensor) { return !tensor.bulk().empty(); });
}

absl::Status Malformed() { return absl::InvalidArgumentError("a message is malformed"); }

}  // namespace

Parcel Wrap(const wire::Envelope& envelope) {
  if (!HasBulk(envelope.weights()) && std::ranges::none_of(envelope.start().weights(), HasBulk)) {
    return {std::make_shared<const std::string>(envelope.SerializeAsString())};
  }
  Parcel parcel;
  wire::Envelope rest = envelope;
  for (wire::Tensor* tensor : WeightTensors(rest)) {
    if (!tensor->bulk().empty()) parcel.bulk.push_back(DetachBulk(*tensor));
  }
  parcel.envelope = std::make_shared<const std::string>(rest.SerializeAsString());
  return parcel;
}

absl::Status Unwrapper::Begin(std::string_view envelope, int64_t max_bulk_bytes) {
  envelope_ = std::make_shared<wire::Envelope>();
  if (!envelope_->ParseFromString(envelope) || !envelope_->has_from()) return Malformed();
  int64_t left = max_bulk_bytes;
  for (wire::Tensor* tensor : WeightTensors(*envelope_)) {
    if (tensor->bulk_bytes() < 0) return Malformed();
    if (tensor->bulk_bytes() > left) {
      return absl::ResourceExhaustedError(
          absl::StrCat("a message has over ", max_bulk_bytes, " bytes of weights"));
    }
    left -= tensor->bulk_bytes();
    if (tensor->bulk_bytes() > 0) waiting_.push_back(tensor);
  }
  std::ranges::reverse(waiting_);
  return absl::OkStatus();
}

absl::Status Unwrapper::Add(std::string_view bytes) {
  if (room_.empty() && !waiting_.empty()) {
    TROUPE_ASSIGN_OR_RETURN(room_, AttachBulk(*waiting_.back()));
    waiting_.pop_back();
  }
  if (bytes.size() > room_.size()) return Malformed();
  std::ranges::copy(bytes, room_.begin());
  room_ = room_.subspan(bytes.size());
  return absl::OkStatus();
}

}  // namespace troupe
