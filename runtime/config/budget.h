#pragma once

#include <algorithm>
#include <cstdint>

#include "proto/config.pb.h"
#include "runtime/base/range.h"

// Counts that follow from a valid config.
namespace troupe {

inline int64_t BatchSize(const Config& config) {
  return config.env().num_envs() * config.algorithm().steps_per_env();
}

inline int64_t MinibatchCount(const Config& config) {
  const int64_t size = config.algorithm().minibatch_size();
  return size == 0 ? 1 : CeilDiv(BatchSize(config), size);
}

// The iterations that linear schedules span. Beside a step budget, total_iterations only says where
// to stop, so a run that it cuts short resumes on the same curve.
inline int64_t ScheduleIterations(const Config& config) {
  const int64_t steps = config.train().total_env_steps();
  return steps > 0 ? CeilDiv(steps, BatchSize(config)) : config.train().total_iterations();
}

// The version with which the job ends.
inline int64_t FinalVersion(const Config& config) {
  const int64_t limit = config.train().total_iterations();
  return limit > 0 ? std::min(limit, ScheduleIterations(config)) : ScheduleIterations(config);
}

}  // namespace troupe
