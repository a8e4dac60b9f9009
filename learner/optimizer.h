#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <vector>

#include "proto/config.pb.h"
#include "runtime/data/tensor.h"
#include "runtime/device/device.h"

namespace troupe::learner {

// Adam, with gradient clipping and the learning rate's schedule.
class Optimizer {
 public:
  Optimizer(const OptimizerConfig& config, int64_t parameter_count);

  // `remaining` falls from 1 to 0 over the run.
  void BeginIteration(double remaining);

  // Steps `parameters`, whose gradients lie end to end in `gradients` and have the norm `norm`.
  // `kl` is how far the policy has moved in this iteration.
  void Step(Device device, std::initializer_list<std::span<float>> parameters,
            std::span<const float> gradients, double norm, double kl);

  double learning_rate() const { return learning_rate_; }
  void AddViews(TensorViews& views);

 private:
  OptimizerConfig config_;
  double learning_rate_;
  int64_t steps_ = 0;
  std::vector<float> first_moments_;
  std::vector<float> second_moments_;
};

double Norm(Device device, std::span<const float> values);

}  // namespace troupe::learner
