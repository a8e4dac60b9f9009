#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/config/schema.h"
#include "runtime/config/value.h"

namespace troupe::config_internal {

// Reads a command line's `text` for `key`: TOML, or what shells and Python scripts make of it.
// Text that is no value of the key's type comes back as a string, for Assign to refuse.
absl::StatusOr<Value> ReadOverride(const Key& key, std::string_view text);

// The same for a key whose type is not known. Text that is no other value is a string.
absl::StatusOr<Value> ReadUntypedOverride(std::string_view text);

}  // namespace troupe::config_internal
