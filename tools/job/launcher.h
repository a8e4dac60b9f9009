#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/config.pb.h"
#include "runtime/python/launcher.h"

// The user's Python script: finding it, and running it.
namespace troupe {

// The real path of --repo-root-path.
absl::StatusOr<std::filesystem::path> FindRepoRoot(const std::string& named);

// `words` are the script and its arguments. The script is looked for here, then in `repo_root`, and
// then among an installation's.
absl::StatusOr<Launcher> FindLauncher(std::span<const std::string> words,
                                      const std::optional<std::filesystem::path>& repo_root);

// Whether its arguments have --help, or are a lone -h.
bool AsksForHelp(const Launcher& launcher);

// Prints what it answers. `python` is as in python.executable, and `service` as in Guest.
absl::Status ShowHelp(const Launcher& launcher, const std::string& python,
                      const std::string& service = "text");

// Runs it to its end, with this process's output.
absl::Status RunLauncher(const Launcher& launcher, absl::Duration timeout);

}  // namespace troupe
