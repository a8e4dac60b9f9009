#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "proto/config.pb.h"
#include "runtime/store/run_status.h"
#include "tools/dispatch/plan.h"

namespace troupe {

// Runs the plan's processes on this host, in a prepared run folder, and restarts those that die or
// freeze. It returns when the job has ended and none of them is left.
absl::StatusOr<RunSummary> RunLocally(const Config& config, const Plan& plan,
                                      const std::filesystem::path& run);

}  // namespace troupe
