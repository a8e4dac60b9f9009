#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tools/remote/node.h"

namespace troupe::remote {

// Runs `troupe WORDS...` in the lead's folder, and writes kErrandStatus. An interrupt is Cancelled,
// and leaves it to be run again.
absl::Status RunErrand(const Node& lead, const std::vector<std::string>& words,
                       absl::FunctionRef<bool()> wants_stop);

// For an errand that could not be run.
absl::Status FailErrand(Store& store, const absl::Status& error);

}  // namespace troupe::remote
