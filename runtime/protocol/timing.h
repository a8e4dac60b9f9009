#pragma once

#include <algorithm>
#include <utility>

#include "absl/time/time.h"
#include "proto/config.pb.h"

namespace troupe {

inline constexpr absl::Duration kTickPeriod = absl::Milliseconds(50);

// The config's time-outs, and the periods that follow from them.
struct Timing {
  explicit Timing(const FaultsConfig& faults)
      : heartbeat_timeout(absl::Seconds(faults.heartbeat_timeout_seconds())),
        progress_timeout(absl::Seconds(faults.progress_timeout_seconds())),
        startup_timeout(absl::Seconds(faults.startup_timeout_seconds())),
        stall_timeout(absl::Seconds(faults.stall_timeout_seconds())),
        controller_timeout(absl::Seconds(faults.controller_timeout_seconds())),
        heartbeat_period(
            std::min(absl::Seconds(1), std::min(heartbeat_timeout, progress_timeout) / 10)) {}

  // Long enough to evict a lead learner that is stuck or frozen, and to ask the next to save.
  absl::Duration stop_timeout() const { return progress_timeout + 3 * heartbeat_timeout; }

  absl::Duration heartbeat_timeout;
  absl::Duration progress_timeout;
  absl::Duration startup_timeout;
  absl::Duration stall_timeout;
  absl::Duration controller_timeout;
  absl::Duration heartbeat_period;
};

// The time for which this process has been running. A gap between events means that it was paused
// or starved of CPU, and that must not count against the peers that it could not hear.
class AwakeClock {
 public:
  absl::Time Advance(absl::Time now) {
    const absl::Duration gap = now - std::exchange(last_, now);
    awake_ += std::clamp(gap, absl::ZeroDuration(), 2 * kTickPeriod);
    return awake_;
  }

  static constexpr absl::Time Start() { return absl::UnixEpoch(); }

 private:
  absl::Time last_ = absl::InfiniteFuture();
  absl::Time awake_ = Start();
};

}  // namespace troupe
