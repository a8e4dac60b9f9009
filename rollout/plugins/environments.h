#pragma once

#include "rollout/envs/environments.h"

namespace troupe::plugins {

// The environment of env.plugins that env.id names.
absl::StatusOr<EnvironmentKind> KindOf(const LoadedConfig& loaded);

}  // namespace troupe::plugins
