#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "runtime/data/tensor.h"
#include "runtime/device/device.h"

namespace troupe::learner {

// A piece of an off-policy algorithm's state. It joins a list when it is made, through which
// OffPolicy looks after it, so that the algorithm's own file holds only the learning.
class Part {
 public:
  explicit Part(std::vector<Part*>& parts) { parts.push_back(this); }
  Part(const Part&) = delete;
  Part& operator=(const Part&) = delete;
  virtual ~Part() = default;

  // These two are on the host. Refresh then brings the device up to date.
  virtual void Initialize() = 0;
  virtual void AddViews(TensorViews& views) = 0;
  virtual void Refresh() = 0;

  virtual void BeginIteration(Device /*device*/, int64_t /*version*/) {}
  // The host's side is current after this and a Synchronize.
  virtual void StartDownload() = 0;
  virtual absl::Status Report(wire::Record& /*record*/) const { return absl::OkStatus(); }
};

using Parts = std::vector<Part*>;

}  // namespace troupe::learner
