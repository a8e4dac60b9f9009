#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "proto/wire.pb.h"
#include "runtime/store/store.h"

namespace troupe {

// A run's metrics, as JSON lines and as TensorBoard events, each with one entry an iteration.
class MetricsLog {
 public:
  MetricsLog(Store& store, int64_t steps_per_iteration);

  absl::Status Append(std::span<const wire::Record> records);

  // Shows scalars in TensorBoard alone.
  absl::Status AppendEvents(std::span<const wire::Record> records);

  // Drops the lines after `iteration`, and a last line that a kill cut short. Returns the iteration
  // of the last line left, or 0. TensorBoard itself drops the points that a repeated step replaces.
  absl::StatusOr<int64_t> Rewind(int64_t iteration);

 private:
  Store& store_;
  const int64_t steps_per_iteration_;
  const std::string events_path_;
  bool events_begun_ = false;
};

}  // namespace troupe
