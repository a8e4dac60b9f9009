#pragma once

#include "absl/status/status.h"
#include "tools/evaluate/request.h"

namespace troupe::evaluate {

// Evaluates in this process, and prints the results.
absl::Status Evaluate(const Request& request, bool json);

}  // namespace troupe::evaluate
