#pragma once

#include <filesystem>
#include <optional>

#include "absl/status/status.h"
#include "proto/config.pb.h"
#include "runtime/python/launcher.h"

// --copycode: the copy of the user's code that a run keeps, and works from.
namespace troupe {

// The code/ of some run, if the launcher or a reward's file lies in one.
std::optional<std::filesystem::path> CopyInUse(const std::optional<Launcher>& launcher,
                                               const Config& config);

// Points a launcher whose copy of the code has gone at the one in `run`, which was moved or
// fetched.
void FollowCopy(const std::filesystem::path& run, Launcher& launcher);

// Copies `repo_root` to the run's code/, and points at the copy the launcher, if there is one, and
// the rewards whose files came from there.
absl::Status CopyCode(const std::filesystem::path& repo_root, const std::filesystem::path& run,
                      std::optional<Launcher>& launcher, Config& config);

}  // namespace troupe
