#pragma once

#include <deque>

#include "learner/off_policy/descent.h"
#include "learner/off_policy/networks.h"

namespace troupe::learner {

// One or two networks that value an action in an observation, and their targets.
class Critics {
 public:
  // Their loss is `weight` times the sum of their mean squared errors.
  Critics(const AlgorithmSetup& setup, Parts& parts, int count, float weight);

  // One step towards the reward and the lower of the targets' values for what `act_next` gives.
  absl::Status Fit(Device device, const Minibatch& batch, Collective& collective,
                   absl::FunctionRef<NextActions(Device)> act_next);

  // What the first `count` critics make of these actions in the minibatch's observations.
  Verdict Judge(Device device, const Minibatch& batch, const float* actions, int count);

  void MoveTargets(Device device);

 private:
  std::vector<std::span<float>> MakeNetworks(const AlgorithmSetup& setup, Parts& parts, int count);
  const float* Inputs(Device device, int64_t rows, const float* observations, const float* actions);

  const int64_t observation_size_;
  const int64_t action_size_;
  const float weight_;
  const float tau_;
  std::deque<NamedNetwork> networks_;
  std::deque<TargetNetwork> targets_;
  Descent descent_;
  struct {
    Scratch<float> inputs, values, targets, slopes;
  } room_;
};

}  // namespace troupe::learner
