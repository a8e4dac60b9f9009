#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "tools/evaluate/request.h"
#include "tools/job/job.h"
#include "tools/job/saved_policy.h"

// An evaluation as a job of its own, whether Slurm or a remote target runs it.
namespace troupe::evaluate {

inline constexpr char kVerb[] = "eval";

// The run's folder of such jobs, and the JSON in each one's.
inline constexpr std::string_view kJobs = "evaluations";
inline constexpr std::string_view kResult = "result.json";

// Checks as much as can be known before the job runs. A run that has not ended may yet make a
// checkpoint. It returns the last scenario's job.
absl::StatusOr<Job> DraftErrand(const Request& request, Training training);

}  // namespace troupe::evaluate
