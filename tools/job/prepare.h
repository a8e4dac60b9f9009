#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "tools/job/job.h"

// What a job must learn from its model and data, or its Python environment, before it starts.
namespace troupe {

// Fetches and checks the model, the prompts and the rewards, says on stderr what the user should
// know of them, and fills in the job's size and the keys that are found at the launch. It needs
// Python. A Python environment is tried out instead, and any other job is left as it is.
absl::Status Prepare(Job& job);

// The same for the job in a run's folder, whose config it rewrites.
absl::Status PrepareInRun(const std::filesystem::path& run);

bool IsPrepared(const Config& config);

// Gives `config` what the launch found for `prepared`, where it does not say otherwise.
void InheritPreparation(const Config& prepared, Config& config);

// The same for a job that is under way, where a branch also stands for the commit that it had then.
void InheritLaunch(const Config& prepared, Config& config);

}  // namespace troupe
