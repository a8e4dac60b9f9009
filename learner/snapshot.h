#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/data/tensor.h"
#include "runtime/protocol/messages.h"

namespace troupe::learner {

// What a job has tallied so far. None of it changes what is learned.
struct Totals {
  double train_seconds = 0;
  int64_t max_lag_seen = 0;
  // A fading sum and count of episode returns.
  double recent_returns = 0;
  double recent_episodes = 0;

  std::optional<double> recent_return() const {
    return recent_episodes > 0 ? std::optional(recent_returns / recent_episodes) : std::nullopt;
  }
};

// The whole job between two batches. Every learner holds the same one, so any survivor can restore
// the others, restart any rollout, or write a checkpoint while training goes on.
struct Snapshot {
  Stamp stamp;
  // The last max_lag + 1 versions, oldest first.
  std::vector<std::shared_ptr<const wire::Weights>> weights;
  // Of all the job's environments. Empty before the first batch.
  std::string env_state;
  // The rest of the algorithm's state: critic, optimiser, schedules.
  Tensors learning;
  // An off-policy algorithm's steps, whose memory it shares with the snapshots before and after.
  Tensors replay;
  Totals totals;
};

using SnapshotPtr = std::shared_ptr<const Snapshot>;

// As a checkpoint holds it, and as it is copied to a new learner. The epoch is left out.
Tensors Flatten(const Snapshot& snapshot, bool with_replay = true);
absl::StatusOr<Snapshot> Unflatten(Tensors tensors, int64_t epoch, int64_t max_lag);

// The part of a shard's description that does not depend on its file.
wire::Shard DescribeShard(const Snapshot& snapshot);

}  // namespace troupe::learner
