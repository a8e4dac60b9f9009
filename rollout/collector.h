#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "rollout/rollout_machine.h"
#include "runtime/device/device.h"

namespace troupe::rollout {

// A rollout replica's compute: it carries out the machine's effects. Use it from one thread, and
// with Devices that all have one stream, or none.
class Collector {
 public:
  virtual ~Collector() = default;

  virtual absl::StatusOr<std::vector<wire::Fragment>> Run(Device device,
                                                          const Collect& collect) = 0;
  virtual absl::StatusOr<wire::Scores> Run(Device device, const Evaluate& evaluate) = 0;
};

}  // namespace troupe::rollout
