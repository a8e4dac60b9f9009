#pragma once

#include <functional>

#include "tests/simulation/world.h"

namespace troupe::simulation {

// Runs the world's job through a seeded series of faults, resuming it whenever it stops, then heals
// them all and requires it to succeed. The world's referee has the verdict.
void RunThroughChaos(World& world);

// Keeps `process` off the CPU nearly all the time, in spells too short to evict it.
void Starve(World& world, Process& process, const std::function<bool()>& goes_on);

}  // namespace troupe::simulation
