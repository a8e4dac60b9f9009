#pragma once

#include <atomic>

#include "absl/status/statusor.h"
#include "rollout/actor.h"
#include "runtime/store/store.h"

namespace troupe::rollout {

// Evaluates checkpoints while the replica's Collector goes on. It shares nothing with that: it has
// a policy and environments of its own, and computes on the calling thread, even beside a GPU.
class Examiner {
 public:
  Examiner(const Config& config, const EnvironmentKind& kind, const Store& store)
      : config_(config), store_(store), actor_(config, kind, cancelled_) {}

  // DataLoss if the checkpoint cannot be read, or its environments keep dying.
  absl::StatusOr<wire::Scores> Run(const Examine& examine);

  // Any thread may call these.
  void set_cancelled(bool cancelled) { cancelled_ = cancelled; }
  int64_t progress() const { return pulse_.progress; }

 private:
  const Config& config_;
  const Store& store_;
  std::atomic<bool> cancelled_ = false;
  Pulse pulse_;
  Actor actor_;
};

}  // namespace troupe::rollout
