#pragma once

#include "absl/status/status.h"
#include "runtime/config/schema.h"
#include "runtime/config/value.h"

namespace troupe::config_internal {

// Stores `value` if it has the type of `key` and obeys its rule. Otherwise `config` is unchanged
// and the error is "cause; fix". No value suits a table: its keys are assigned one by one.
absl::Status Assign(const Key& key, const Value& value, Config& config);

}  // namespace troupe::config_internal
