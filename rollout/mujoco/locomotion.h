#pragma once

#include <string>
#include <vector>

#include "rollout/envs/environments.h"

// Gymnasium's HalfCheetah, Hopper, Walker2d and Ant, with their default arguments.
namespace troupe::mujoco {

std::vector<std::string> LocomotionIds();
bool IsLocomotion(std::string_view id);

// env.id must be one of those.
absl::StatusOr<EnvironmentKind> LocomotionOf(const LoadedConfig& loaded);

}  // namespace troupe::mujoco
