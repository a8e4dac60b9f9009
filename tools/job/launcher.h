#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "runtime/python/launcher.h"

// The user's Python script, and the code around it.
namespace troupe {

// The real path of --repo-root-path.
absl::StatusOr<std::filesystem::path> FindRepoRoot(const std::string& named);

// `words` are the script and its arguments. The script is looked for here, then in `repo_root`.
absl::StatusOr<Launcher> FindLauncher(std::span<const std::string> words,
                                      const std::optional<std::filesystem::path>& repo_root);

// Whether its code is the copy in some run.
bool RunsFromCopy(const Launcher& launcher);

// Copies `repo_root` to the run's code/, and points the launcher, if there is one, at the copy.
absl::Status CopyCode(const std::filesystem::path& repo_root, const std::filesystem::path& run,
                      std::optional<Launcher>& launcher);

// Runs it to its end, with this process's output.
absl::Status RunLauncher(const Launcher& launcher, absl::Duration timeout);

}  // namespace troupe
