#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "proto/config.pb.h"
#include "runtime/store/run_status.h"
#include "tools/job/site.h"

namespace troupe {

// Runs the job's processes, in a prepared run folder, and restarts those that die or freeze, each
// with the other ranks of its replica. It returns when the job has ended and none of them is left.
// An interrupt stops the job.
absl::StatusOr<RunSummary> Supervise(const Config& config, const std::filesystem::path& run,
                                     Site& site);

}  // namespace troupe
