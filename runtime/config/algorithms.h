#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "runtime/config/budget.h"

// What follows from the algorithm of a valid config.
namespace troupe {

inline bool IsOffPolicy(const Config& config) {
  const std::string_view name = config.algorithm().name();
  return name == "sac" || name == "td3" || name == "ddpg" || name == "dqn";
}

// What is left of a linear schedule for the iteration that trains `version`, from 1 towards 0.
inline double Remaining(const Config& config, int64_t version) {
  return 1 - static_cast<double>(version) / static_cast<double>(ScheduleIterations(config));
}

// The off-policy updates that the batches before `version` have earned.
inline int64_t UpdatesBefore(const Config& config, int64_t version) {
  const AlgorithmConfig& algorithm = config.algorithm();
  const int64_t steps =
      std::max<int64_t>(0, version * BatchSize(config) - algorithm.warmup_env_steps());
  return static_cast<int64_t>(
      std::floor(static_cast<double>(steps) * algorithm.updates_per_step()));
}

}  // namespace troupe
