#pragma once

#include <cmath>
#include <cstdint>

#include "learner/off_policy/kernels.h"

// DQN's maths for one row. It is apart from dqn.cc so that nvcc can compile it.
namespace troupe::learner {

// Huber's loss between the value of the action taken and its target.
struct DqnLoss {
  OutputTile tile;
  Minibatch batch;
  int64_t choices;
  const float* next_values;  // The target network's, as [row, choice].
  float* losses;
  float* values;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    const int64_t i = tile.first + row;
    const float* next = next_values + i * choices;
    float best = next[0];
    for (int64_t choice = 0; choice < choices; ++choice) {
      best = next[choice] > best ? next[choice] : best;
      tile.d_outputs[row * choices + choice] = 0;
    }
    const int64_t taken = row * choices + static_cast<int64_t>(batch.actions[i]);
    const float error = tile.outputs[taken] - batch.Target(i, best);
    tile.d_outputs[taken] = Clamp(error, -1, 1) * batch.share;
    losses[i] = std::abs(error) < 1 ? error * error / 2 : std::abs(error) - 0.5F;
    values[i] = tile.outputs[taken];
  }
};

}  // namespace troupe::learner
