#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace troupe::config_internal {

// Makes `text` safe to give to toml++ 3.3, which recurses without limit on dotted keys and has
// undefined behaviour on some non-ASCII characters outside strings. Comments are dropped, so their
// encoding does not matter, and pasted no-break spaces become plain ones. Line numbers are kept.
absl::StatusOr<std::string> ScanToml(std::string_view source_name, std::string_view text);

}  // namespace troupe::config_internal
