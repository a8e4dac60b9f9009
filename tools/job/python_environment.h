#pragma once

#include <string>

#include "absl/status/status.h"
#include "tools/job/job.h"

// What a job with a Python environment needs before any of its processes starts.
namespace troupe {

// Lets a launcher that supplies an environment take the place of a built-in one, and says where the
// environment's code is if there is no launcher to. It reads and changes `job.source`.
absl::Status LocateEnvironment(const std::string& config_path, const JobFlags& flags, Job& job);

// Finds a wrong env.id without making the environment or running a launcher. Where this host cannot
// be sure, because the job's Python or its modules may be elsewhere, it only warns on stderr.
absl::Status CheckEnvironmentName(const Job& job, bool has_python, bool runs_here);

// Makes and steps the environment, says on stderr what the user should know of it, fills in
// env.spaces, and checks the job against those.
absl::Status PrepareEnvironment(bool resumed, Job& job);

}  // namespace troupe
