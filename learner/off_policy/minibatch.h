#pragma once

#include <cstdint>

#include "runtime/device/host_device.h"

namespace troupe::learner {

// This rank's rows of one update's minibatch, on the device. Its addresses and sizes stay the same
// from one update to the next, so that graphs may hold them.
struct Minibatch {
  uint64_t seed;
  const int64_t* update;  // Counts the job's updates.
  int64_t first;          // Of this rank's rows, in the job's minibatch.
  int64_t rows;
  float share;  // Of one row in the job's minibatch.
  float gamma;

  // As the networks take them: every row's observation, and then every row's next.
  const float* observations;
  const float* critic_observations;
  const float* actions;
  const float* rewards;
  const float* goes_on;  // 0 where the episode terminated, and otherwise 1.

  TROUPE_HOST_DEVICE float Target(int64_t row, float next_value) const {
    return rewards[row] + gamma * goes_on[row] * next_value;
  }
};

}  // namespace troupe::learner
