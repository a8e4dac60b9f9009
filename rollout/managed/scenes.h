#pragma once

#include <string>
#include <vector>

#include "rollout/managed/world.h"

// The signals that scenes are made of.
namespace troupe::managed {

// State goes back to its default at each reset.
Block AddState(World& world, const std::string& name, const std::string& picker,
               const std::vector<std::string>& names, std::vector<double> defaults = {});

// A property keeps whatever an event made of it. The scene's table may replace `usual`.
Block AddProperty(const Table& scene, World& world, const std::string& name,
                  const std::string& picker, const std::vector<std::string>& names,
                  const std::vector<double>& usual, double least);

// What a free body feels of its attitude and its velocity.
void AddRootSenses(World& world, const std::string& prefix, Block attitude, Block velocity);

}  // namespace troupe::managed
