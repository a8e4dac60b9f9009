#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "runtime/config/config.h"

// The files that a language-model job's config names.
namespace troupe {

// Makes absolute each path that is found from the current folder or beside the config's file, which
// comes first for keys that it sets. What is not found is left as it is: it may be a name on the
// hub.
absl::Status ResolvePaths(const std::string& config_path, LoadedConfig& loaded);

// Those that exist on this host. A reward's file stands for its folder, from which it may import.
std::vector<std::filesystem::path> LocalPaths(const Config& config);

}  // namespace troupe
