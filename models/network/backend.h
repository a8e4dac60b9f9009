#pragma once

#include "absl/status/status.h"
#include "models/network/network.h"

namespace troupe {

// Says whether the files that `backend` needs are there, without loading them.
absl::Status CheckBackend(Backend backend);

}  // namespace troupe
