#pragma once

#include <cstdint>
#include <vector>

#include "models/normalizer.h"
#include "runtime/data/fragment.h"

namespace troupe::learner {

// Divides rewards by the standard deviation of the discounted return over the whole job. It does
// not subtract a mean, which would change what is best to do.
class RewardScaler {
 public:
  RewardScaler(int64_t num_envs, double gamma) : gamma_(gamma), running_returns_(num_envs) {}

  // The statistics take in the batch first. No rollout uses them, so they need not lag it.
  absl::StatusOr<const float*> Scale(Device device, const Trajectories& batch,
                                     Collective& collective);

  // Call Refresh after loading through the views.
  void AddViews(TensorViews& views);
  void Refresh() { normalizer_.Refresh(); }

 private:
  double gamma_;
  Normalizer normalizer_{1};
  std::vector<double> running_returns_;  // Of every environment, so any learner can take one over.
  std::vector<float> buffer_;
};

}  // namespace troupe::learner
