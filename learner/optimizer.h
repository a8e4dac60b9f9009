#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "learner/optimizer_kernels.h"
#include "proto/config.pb.h"
#include "runtime/data/tensor.h"
#include "runtime/device/buffer.h"

namespace troupe::learner {

// Adam or RMSprop, with gradient clipping and the learning rate's schedule.
class Optimizer {
 public:
  // RMSprop is Adam with neither a first moment nor bias correction.
  enum class Rule : uint8_t { kAdam, kRmsProp };

  Optimizer(const OptimizerConfig& config, int64_t parameter_count, Stream* stream,
            Rule rule = Rule::kAdam);

  // As before the first step. Call Upload after it.
  void Reset();

  // `remaining` falls from 1 to 0 over the run.
  void BeginIteration(double remaining);

  // Steps `parameters`, whose gradients lie end to end in `gradients`, unless they are not finite.
  // `squares` has the sum of each group's squared gradients, and `kl` how far the policy has moved
  // in this iteration, which only an adaptive rate reads. All are on the device.
  void Step(Device device, std::span<const std::span<float>> parameters, const float* gradients,
            const double* squares, const float* kl);
  const AdamState* device_state() const { return state_.device(); }

  // The rest is current after this and a Synchronize.
  void StartDownload();
  const AdamState& state() const { return state_.host()[0]; }

  // Call Upload after loading through the views.
  void AddViews(const std::string& prefix, TensorViews& views);
  void Upload();

 private:
  OptimizerConfig config_;
  Rule rule_;
  Mirror<AdamState> state_;
  Mirror<float> first_moments_;
  Mirror<float> second_moments_;
};

}  // namespace troupe::learner
