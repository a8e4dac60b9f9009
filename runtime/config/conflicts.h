#pragma once

#include <string>
#include <vector>

#include "proto/config.pb.h"

namespace troupe::config_internal {

// Values that are each in range, but that no job can run with.
struct Conflict {
  std::vector<std::string> keys;  // Those involved, the likeliest culprit first.
  std::string message;            // "cause; fix", which reads well whichever key is blamed.
};

// Every key of `config` must obey its own rule.
std::vector<Conflict> FindConflicts(const Config& config);

}  // namespace troupe::config_internal
