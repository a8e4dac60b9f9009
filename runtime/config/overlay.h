#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/config/config.h"

namespace troupe {

// A TOML file that changes some keys of another config: an override for each of its keys, in its
// order, with the file and line as origin. The keys are judged only when they are applied.
absl::StatusOr<std::vector<Override>> ReadOverlay(const std::string& path);

}  // namespace troupe
