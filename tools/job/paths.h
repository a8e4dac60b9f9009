#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "runtime/config/config.h"

// The files that a job's flags and config name.
namespace troupe {

// An installation's ready jobs and launchers go by the names that they have in a checkout. Any
// other path, and one that exists, is returned as it is.
std::string Locate(const std::string& path);

// The FILE.py of "FILE.py" or "FILE.py:FUNCTION"; empty for a plain name.
std::string FileOf(const std::string& function);

// Makes absolute each path that is found from the current folder, beside the config's file, which
// comes first for keys that it sets, or in `repo_root`. What is not found is left as it is: it may
// be a name on the hub.
absl::Status ResolvePaths(const std::string& config_path,
                          const std::optional<std::filesystem::path>& repo_root,
                          LoadedConfig& loaded);

// Those that exist on this host. A reward's file stands for its folder, from which it may import.
std::vector<std::filesystem::path> LocalPaths(const Config& config);

}  // namespace troupe
