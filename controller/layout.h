#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/protocol/messages.h"

namespace troupe::controller {

struct Seat {
  ProcessId id;
  std::string host;
  std::string feed_address;
  std::string ring_address;
};

// Who does what in one epoch. Each role shares out all the environments in order, and a rollout
// feeds whichever learners own the environments that it steps.
struct Layout {
  int64_t epoch = 0;
  wire::Phase phase = wire::TRAINING;
  int64_t num_envs = 0;
  int64_t episodes = 0;
  wire::Spaces spaces;
  // Both sorted by id.
  std::vector<Seat> learners;
  std::vector<Seat> rollouts;

  // Fixed for as long as the learners' group lasts.
  int64_t group = 0;
  std::optional<Stamp> checkpoint;

  bool Contains(const ProcessId& id) const;

  // A replica is told only of those that it talks to. It must be in the layout.
  wire::Plan PlanFor(const ProcessId& id) const;
};

}  // namespace troupe::controller
