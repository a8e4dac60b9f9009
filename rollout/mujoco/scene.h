#pragma once

#include <memory>
#include <string_view>

#include "rollout/managed/world.h"
#include "runtime/config/config.h"

// An MJCF file as the scene of a managed task. docs/mujoco.md has its keys and signals.
namespace troupe::mujoco {

inline constexpr std::string_view kScene = "mjcf";

// Null if the task has another kind of scene.
absl::StatusOr<std::shared_ptr<const Model>> SceneModelOf(const LoadedConfig& loaded);

// Of the world's model.
void AddScene(const managed::Table& table, managed::World& world);

}  // namespace troupe::mujoco
