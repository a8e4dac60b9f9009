#pragma once

#include <cmath>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "proto/config.pb.h"

namespace troupe {

inline constexpr std::string_view kFailedRewards = "episode/failed_rewards";

// Whether a job may go on when the `failed` part of `whose` rewards has failed.
inline absl::Status CheckFailedRewards(const RewardConfig& config, double failed,
                                       std::string_view whose, std::string_view cause) {
  if (failed <= config.max_failure_fraction() + 1e-9) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(std::lround(100 * failed), "% of ", whose,
                   " rewards failed, which is over reward.max_failure_fraction: ", cause));
}

}  // namespace troupe
