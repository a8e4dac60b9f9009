#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "proto/config.pb.h"

namespace troupe::learner {

// A language model's learning rate at optimiser step `step` of `steps`, counted from 0.
inline double ScheduledRate(const OptimizerConfig& optimizer, int64_t step, int64_t steps) {
  const auto done = static_cast<double>(step);
  const auto total = static_cast<double>(steps);
  const double given = optimizer.warmup_steps();
  const double warmup = std::floor(given < 1 ? given * total : given);
  if (done < warmup) {
    return optimizer.learning_rate() *
           std::lerp(optimizer.warmup_start_factor(), 1.0, (done + 1) / warmup);
  }
  if (optimizer.schedule() == "constant") return optimizer.learning_rate();
  const double progress = std::min(1.0, (done - warmup) / std::max(1.0, total - warmup));
  const double left = optimizer.schedule() == "linear"
                          ? 1 - progress
                          : (1 + std::cos(std::numbers::pi * progress)) / 2;
  return optimizer.learning_rate() * std::lerp(optimizer.final_factor(), 1.0, left);
}

}  // namespace troupe::learner
