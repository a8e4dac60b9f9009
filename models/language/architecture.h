#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace troupe::language {

// What a model's config.json says.
struct Architecture {
  int64_t vocabulary = 0;
  int64_t max_positions = 0;

  int64_t ParameterCount() const;
};

// InvalidArgument, with the cause and the fix, for a model that Troupe cannot compute exactly.
absl::StatusOr<Architecture> ReadArchitecture(const std::string& folder);

}  // namespace troupe::language
