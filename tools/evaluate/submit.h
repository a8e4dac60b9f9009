#pragma once

#include "absl/status/status.h"
#include "tools/evaluate/request.h"
#include "tools/slurm/options.h"

namespace troupe::evaluate {

// Hands the request to Slurm as a job of one process, whose results go to a new folder in the run.
// A dry run only prints the batch script.
absl::Status SubmitToSlurm(Request request, slurm::Options options, bool dry_run, bool json);

}  // namespace troupe::evaluate
