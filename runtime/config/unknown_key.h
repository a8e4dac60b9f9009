#pragma once

#include <string>
#include <vector>

#include "runtime/config/schema.h"
#include "runtime/config/value.h"

namespace troupe::config_internal {

struct UnknownKey {
  std::string path;               // As the user wrote it, made printable.
  std::string message;            // "cause; fix"
  std::vector<const Key*> meant;  // What the user probably wanted to set; may be empty.
};

// Explains an item of `table` whose name the schema does not have there.
UnknownKey ExplainUnknownKey(const Key& table, const Value& item);

}  // namespace troupe::config_internal
