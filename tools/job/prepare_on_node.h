#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "proto/config.pb.h"
#include "runtime/process/child.h"
#include "runtime/protocol/messages.h"

// PrepareInRun, on a node and in a process that a stop can end.
namespace troupe {

// Whose surroundings it needs. A simulator needs what a rollout has, such as its GPU.
Slot PreparingSlot(const Config& config);

struct Preparation {
  Command command;
  std::string node;
  absl::Duration arrival_timeout;
  std::function<bool()> wants_stop;
};

// Runs it to its end, and repeats on stderr what it said. A stop or an interrupt is Cancelled. The
// caller must have no other children.
absl::Status PrepareOnNode(const Config& config, const std::filesystem::path& run,
                           const Preparation& preparation);

}  // namespace troupe
