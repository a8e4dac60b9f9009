#pragma once

#include <string>
#include <utility>
#include <vector>

#include "proto/wire.pb.h"
#include "rollout/managed/world.h"

// Each manager reads its table of terms, and adds their columns and kernels to the world. They are
// called in this order, so a term can read the signals of those before it. docs/tasks.md has the
// keys.
namespace troupe::managed {

void AddScene(const Table& scene, World& world);
void AddActions(const Table& terms, World& world, wire::Spaces& spaces);
void AddCommands(const Table& terms, World& world);
void AddTerminations(const Table& terms, World& world);
void AddRewards(const Table& terms, World& world);
void AddEvents(const Table& terms, World& world);
void AddCurriculum(const Table& terms, World& world);
void AddObservations(const Table& groups, World& world, wire::Spaces& spaces);

// Returns each term's name and width. It keeps the job's first `envs` environments.
std::vector<std::pair<std::string, int64_t>> AddRecorder(const Table& terms, int64_t envs,
                                                         World& world);

}  // namespace troupe::managed
