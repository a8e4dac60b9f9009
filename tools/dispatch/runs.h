#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/store/file_lock.h"
#include "tools/dispatch/requests.h"

// From a request to a run folder that is locked and ready.
namespace troupe {

// The folder that a request would get if it were made now.
std::filesystem::path LikelyFolder(const Request& request);

// The error for a run that is taken. `by` is such as "a job is running".
absl::Status Occupied(const std::filesystem::path& run, std::string_view by);

// Refuses a run that another job is at work on, or queued for.
absl::StatusOr<FileLock> LockRun(const std::filesystem::path& run);

struct OpenRun {
  std::filesystem::path path;
  FileLock lock;
};

// Makes or takes the request's folder, locks it and prepares it.
absl::StatusOr<OpenRun> Open(Request& request);

}  // namespace troupe
