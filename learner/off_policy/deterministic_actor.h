#pragma once

#include "learner/off_policy/critics.h"

namespace troupe::learner {

// The learning side of DDPG's and TD3's policy.
class DeterministicActor {
 public:
  DeterministicActor(const AlgorithmSetup& setup, Parts& parts, Policy& policy)
      : policy_(policy),
        width_(policy.spec().outputs()),
        tau_(static_cast<float>(setup.config.algorithm().tau())),
        target_(setup, parts, "actor", policy.spec(), policy.device_parameters()),
        descent_(setup, parts, "actor", {policy.device_parameters()}, {"loss/policy"}) {}

  // The target actor's, in each row's next observation.
  float* TargetActions(Device device, const Minibatch& batch) {
    return Act(device, target_.network(), batch.observations + batch.rows * policy_.spec().inputs(),
               batch.rows);
  }

  // One step up the first critic's value. All the targets then move.
  absl::Status Improve(Device device, const Minibatch& batch, Critics& critics,
                       Collective& collective) {
    const auto differentiate = [&](Device on) {
      const float* actions = Act(on, policy_.actor(), batch.observations, batch.rows);
      const Verdict verdict = critics.Judge(on, batch, actions, 1);
      const auto loss = [&](const OutputTile& tile) {
        return DeterministicLoss{tile, verdict, width_, batch.share, descent_.statistic(0)};
      };
      Backward(on, policy_.actor(), batch.observations, batch.rows, loss, descent_.gradients(0));
    };
    return descent_.Step(device, batch, collective, differentiate, [&](Device on) {
      policy_.OnStep();
      target_.Follow(on, tau_);
      critics.MoveTargets(on);
    });
  }

 private:
  float* Act(Device device, Network& actor, const float* observations, int64_t rows) {
    float* actions = actions_.Get(device, rows * width_);
    actor.Forward(device, observations, rows, actions);
    ForEach(device, rows * width_, SquashActions{{}, actions});
    return actions;
  }

  Policy& policy_;
  const int64_t width_;
  const float tau_;
  TargetNetwork target_;
  Descent descent_;
  Scratch<float> actions_;
};

}  // namespace troupe::learner
