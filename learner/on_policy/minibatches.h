#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/base/range.h"

namespace troupe::learner {

// Deals a batch into minibatches. Where a sample goes depends only on (seed, version, pass,
// environment, step), so it is the same however the environments are shared among learners. Each
// environment's steps are spread evenly, so every pass has minibatches of the same sizes.
class Minibatches {
 public:
  Minibatches(uint64_t seed, int64_t count, int64_t steps, int64_t job_envs)
      : seed_(seed), count_(count), steps_(steps), job_envs_(job_envs) {}

  // `pass` counts the passes of the whole job, and `envs` are this learner's.
  void Deal(int64_t pass, Range envs);

  int64_t count() const { return count_; }
  int64_t JobSize(int64_t minibatch) const {
    return Share(steps_ * job_envs_, count_, minibatch).size();
  }

  // Those of each minibatch in turn.
  std::span<const int32_t> samples() const { return samples_; }

  // This learner's samples in the minibatch, in rising order.
  std::span<const int32_t> Samples(int64_t minibatch) const {
    return std::span(samples_).subspan(starts_[minibatch],
                                       starts_[minibatch + 1] - starts_[minibatch]);
  }

 private:
  const uint64_t seed_;
  const int64_t count_;
  const int64_t steps_;
  const int64_t job_envs_;
  std::vector<int32_t> labels_;  // [environment, step]
  std::vector<int32_t> starts_;
  std::vector<int32_t> samples_;
};

}  // namespace troupe::learner
