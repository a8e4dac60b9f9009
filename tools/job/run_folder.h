#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "tools/job/job.h"

namespace troupe {

// Marks a local job whose learners each have a GPU, and holds how many they are.
inline constexpr std::string_view kGpuLearners = ".job/gpu-learners";

bool IsRun(const std::filesystem::path& folder);

// ENVIRONMENT if its config cannot be read.
JobKind KindOfRun(const std::filesystem::path& run);

// Whether dispatch_job or a controller is at work on the run.
bool IsRunning(const std::filesystem::path& run);

// The real path of a run that the user named, or InvalidArgument.
absl::StatusOr<std::filesystem::path> FindRun(const std::string& named);

// NAME-TIME[-seedN], for now.
std::string RunName(const std::string& name, std::optional<int64_t> seed, bool finely = false);

// Makes such a folder, which no other job can have made, and returns its real path.
absl::StatusOr<std::filesystem::path> NewRunFolder(const std::filesystem::path& root,
                                                   const std::string& name,
                                                   std::optional<int64_t> seed);

// The name of the job that NewRunFolder made the run for, unless the folder was renamed.
std::optional<std::string> NameOf(const std::filesystem::path& run);

// Points the link `latest`, beside the run, at it.
absl::Status LinkLatest(const std::filesystem::path& run);

// Readies a folder, whose lock the caller holds, for a controller to start the job in. A job that
// resumes from elsewhere gets a copy of its checkpoint and of the metrics up to it.
absl::Status PrepareRun(const Job& job, const std::filesystem::path& run);

// Prepares the folder for its own job to go on: from the newest checkpoint, or else from the start.
// `finish` sees the job before anything is written.
absl::StatusOr<Job> ReopenRun(const std::filesystem::path& run, JobFlags flags,
                              absl::Status (*finish)(Job&) = nullptr);

// Takes a run that waits for its turn, to start it or to end it. Only one caller succeeds.
bool ClaimQueued(const std::filesystem::path& run);

}  // namespace troupe
