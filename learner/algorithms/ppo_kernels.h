#pragma once

#include <cmath>
#include <cstdint>

#include "learner/on_policy/kernels.h"

// PPO's maths for one sample. It is apart from ppo.cc so that nvcc can compile it.
namespace troupe::learner {

// The advantage times the probability ratio, which earns nothing once it is beyond the clip.
struct ClippedObjective {
  const float* clip;  // On the device, so that a graph sees it change.

  TROUPE_HOST_DEVICE float operator()(const Tile& tile, int64_t row, const PolicySamples& samples,
                                      int64_t sample, float log_prob) const {
    const float weight = samples.weight(sample);
    const float log_ratio = Clamp(log_prob - samples.proximal_log_probs[sample], -20, 20);
    const float ratio = std::exp(log_ratio);
    const float bounded = Clamp(ratio, 1 - *clip, 1 + *clip);
    const float advantage = weight * samples.advantages[sample];
    const bool clipped = advantage * bounded < advantage * ratio;
    tile.statistic(kPolicyLoss, row) = -advantage * (clipped ? bounded : ratio);
    tile.statistic(kKl, row) = weight * (ratio - 1 - log_ratio);
    tile.statistic(kClipFraction, row) = ratio == bounded ? 0 : 1;
    return clipped ? 0 : -advantage * ratio;
  }
};

template <typename Distribution>
using PpoLoss = PolicyLoss<Distribution, ClippedObjective>;

}  // namespace troupe::learner
