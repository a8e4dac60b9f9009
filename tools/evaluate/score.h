#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "runtime/store/run_status.h"
#include "tools/evaluate/scenario.h"

namespace troupe::evaluate {

// A job's own evaluations, which pick its best checkpoint, have the episodes below eval.episodes'
// upper bound. Those from here on have had no part in that.
inline constexpr int64_t kFirstFreshEpisode = 1 << 20;

// Plays the job's episodes in this process, or completes its held-out prompts.
absl::StatusOr<Evaluation> Score(const SavedPolicy& saved, Job job);

}  // namespace troupe::evaluate
