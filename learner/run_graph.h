#pragma once

#include <cstdint>

#include "runtime/device/graph.h"

namespace troupe::learner {

// A GPU replays the work. The CPU's networks would gain nothing, and just run it.
inline void RunGraph(Device device, Graph& graph, absl::FunctionRef<void(Device)> work) {
  device.stream == nullptr ? work(device) : graph.Run(device, work);
}

// Ends step number `step` of an iteration. Progress is work that is done, so the host may not run
// far ahead of a GPU.
inline absl::Status KeepPace(Device device, int64_t step) {
  constexpr int64_t kMostQueued = 32;
  const absl::Status status =
      (step + 1) % kMostQueued == 0 ? device.Synchronize() : absl::OkStatus();
  device.Beat();
  return status;
}

}  // namespace troupe::learner
