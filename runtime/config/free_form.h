#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/config/schema.h"
#include "runtime/config/value.h"

// Keys such as env.kwargs, whose contents are the user's own. Their field holds inline TOML.
namespace troupe::config_internal {

// `value` as one line of TOML.
absl::StatusOr<std::string> InlineText(const Value& value);

absl::Status AssignFreeForm(const Key& key, const Value& value, Config& config);

// The free-form key that `path` is, or leads into; or null.
const Key* FindFreeForm(std::string_view path);

// From a command line. A `path` that leads into a table sets that one key of it.
absl::Status OverrideFreeForm(const Key& key, std::string_view path, std::string_view text,
                              Config& config);

}  // namespace troupe::config_internal
