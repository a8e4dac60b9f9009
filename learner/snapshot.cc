#include "learner/snapshot.h"

#include <algorithm>

namespace troupe::learner {
namespace {

constexpr std::string_view kLearningPrefix = "learner/";
constexpr std::string_view kReplayPrefix = "replay/";
constexpr std::string_view kEnvState = "env/state";

std::string PolicyPrefix(int64_t age) {
  return age == 0 ? "policy/" : absl::StrCat("policy_lag", age, "/");
}

TensorViews CounterViews(int64_t& version, Totals& totals) {
  TensorViews views;
  views.Add("job/iteration", {}, &version);
  views.Add("job/train_seconds", {}, &totals.train_seconds);
  views.Add("job/max_lag_seen", {}, &totals.max_lag_seen);
  views.Add("job/recent_returns", {}, &totals.recent_returns);
  views.Add("job/recent_episodes", {}, &totals.recent_episodes);
  return views;
}

void CopyUnder(std::string_view prefix, const Tensors& from, Tensors& to) {
  for (const wire::Tensor& tensor : from) {
    wire::Tensor& copy = *to.Add() = tensor;
    copy.set_name(absl::StrCat(prefix, tensor.name()));
  }
}

Tensors TakeUnder(std::string_view prefix, Tensors& from) {
  Tensors taken;
  for (wire::Tensor& tensor : from) {
    if (!tensor.name().starts_with(prefix)) continue;
    taken.Add(std::exchange(tensor, {}));
    taken.rbegin()->mutable_name()->erase(0, prefix.size());
  }
  return taken;
}

}  // namespace

Tensors Flatten(const Snapshot& snapshot, bool with_replay) {
  Tensors tensors;
  for (const auto& weights : snapshot.weights) {
    CopyUnder(PolicyPrefix(snapshot.stamp.version - weights->stamp().version()), weights->tensors(),
              tensors);
  }
  CopyUnder(kLearningPrefix, snapshot.learning, tensors);
  if (with_replay) CopyUnder(kReplayPrefix, snapshot.replay, tensors);
  AddTensorBytes(tensors, kEnvState, wire::U8, {std::ssize(snapshot.env_state)}) =
      snapshot.env_state;
  int64_t version = snapshot.stamp.version;
  Totals totals = snapshot.totals;
  CounterViews(version, totals).AppendTo(tensors);
  return tensors;
}

absl::StatusOr<Snapshot> Unflatten(Tensors tensors, int64_t epoch, int64_t max_lag) {
  Snapshot snapshot;
  snapshot.stamp.epoch = epoch;
  TROUPE_RETURN_IF_ERROR(CounterViews(snapshot.stamp.version, snapshot.totals).LoadFrom(tensors));
  if (snapshot.stamp.version < 0) return absl::DataLossError("its iteration is negative");
  TROUPE_ASSIGN_OR_RETURN(snapshot.env_state,
                          FindTensorBytes(tensors, kEnvState, wire::U8, {kAnyLength}));
  snapshot.learning = TakeUnder(kLearningPrefix, tensors);
  snapshot.replay = TakeUnder(kReplayPrefix, tensors);
  for (int64_t age = std::min(max_lag, snapshot.stamp.version); age >= 0; --age) {
    auto weights = std::make_shared<wire::Weights>();
    *weights->mutable_tensors() = TakeUnder(PolicyPrefix(age), tensors);
    if (weights->tensors().empty()) {
      return absl::DataLossError(absl::StrCat("it has no tensors under ", PolicyPrefix(age)));
    }
    ToWire(Stamp{epoch, snapshot.stamp.version - age}, weights->mutable_stamp());
    weights->set_checksum(Seal(*weights->mutable_tensors()));
    snapshot.weights.push_back(std::move(weights));
  }
  return snapshot;
}

wire::Shard DescribeShard(const Snapshot& snapshot) {
  wire::Shard shard;
  ToWire(snapshot.stamp, shard.mutable_stamp());
  shard.set_weights_checksum(snapshot.weights.back()->checksum());
  if (const auto recent = snapshot.totals.recent_return()) shard.set_mean_return(*recent);
  shard.set_train_seconds(snapshot.totals.train_seconds);
  shard.set_max_lag_seen(snapshot.totals.max_lag_seen);
  return shard;
}

}  // namespace troupe::learner
