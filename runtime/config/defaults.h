#pragma once

#include <array>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "runtime/config/schema.h"

namespace troupe::config_internal {

struct VariantDefault {
  std::string_view variant;
  std::string_view key;  // Under [algorithm].
  std::string_view value;
};

inline constexpr auto kVariantDefaults = std::to_array<VariantDefault>({
    {"dapo", "clip_high", "0.28"},
    {"dapo", "dual_clip", "10"},
    {"dapo", "max_resamples", "10"},
    {"dr_grpo", "advantage_std", "none"},
    {"dr_grpo", "loss_aggregation", "seq-mean-token-sum-norm"},
    {"gspo", "ratio", "sequence"},
    {"gspo", "clip", "3e-4"},
    {"gspo", "clip_high", "4e-4"},
    {"gspo", "dual_clip", "0"},
    {"gspo", "loss_aggregation", "seq-mean-token-mean"},
});

// Gives each key that the user did not set the default of the job's algorithm, or in a
// language-model job that kind's and then that of the algorithm's variant.
void ApplyDefaults(absl::FunctionRef<bool(const Key&)> is_set, Config& config);

}  // namespace troupe::config_internal
