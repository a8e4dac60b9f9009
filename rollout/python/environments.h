#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "rollout/envs/environments.h"

namespace troupe::python {

// The config's Python environment, as env.spaces describes it.
absl::StatusOr<EnvironmentKind> KindOf(const LoadedConfig& loaded,
                                       const std::optional<Launcher>& launcher);

}  // namespace troupe::python
