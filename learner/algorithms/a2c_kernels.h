#pragma once

#include <cstdint>

#include "learner/on_policy/kernels.h"

// A2C's maths for one sample. It is apart from a2c.cc so that nvcc can compile it.
namespace troupe::learner {

// The advantage times the log-probability.
struct PolicyGradient {
  TROUPE_HOST_DEVICE float operator()(const Tile& tile, int64_t row, const PolicySamples& samples,
                                      int64_t sample, float log_prob) const {
    const float advantage = samples.weight(sample) * samples.advantages[sample];
    tile.statistic(kPolicyLoss, row) = -advantage * log_prob;
    return -advantage;
  }
};

template <typename Distribution>
using A2cLoss = PolicyLoss<Distribution, PolicyGradient>;

}  // namespace troupe::learner
