#pragma once

#include <atomic>
#include <cstdint>

namespace troupe {

// How a replica's work shows the rest of the process that it is not stuck.
struct Pulse {
  void Beat() { progress.fetch_add(1, std::memory_order_relaxed); }

  std::atomic<int64_t> progress = 0;
  // While set, the thread waits for its peers, and a lack of progress is not its own fault.
  std::atomic<bool> in_collective = false;
};

}  // namespace troupe
