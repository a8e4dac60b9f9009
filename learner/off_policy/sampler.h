#pragma once

#include <cstdint>
#include <vector>

#include "learner/input_normalizers.h"
#include "learner/off_policy/minibatch.h"
#include "learner/off_policy/replay_buffer.h"
#include "runtime/device/buffer.h"

namespace troupe::learner {

// Draws minibatches, uniformly and with replacement. Which step a row holds depends only on (seed,
// update, row), so it is the same however the rows are shared among learners.
class Sampler {
 public:
  // `rows` are this rank's.
  Sampler(const Config& config, const ReplayShape& shape, Range rows, Stream* stream);

  Range rows() const { return rows_; }

  // The replay must not be empty.
  const Minibatch& Draw(Device device, const ReplayBuffer& replay, InputNormalizers& normalizers,
                        int64_t update);

 private:
  const ReplayShape shape_;
  const Range rows_;
  std::vector<const float*> drawn_;
  Mirror<int64_t> update_;
  Mirror<float> columns_;  // Those of the Minibatch, end to end, so that one copy moves them all.
  Minibatch minibatch_{};
};

}  // namespace troupe::learner
