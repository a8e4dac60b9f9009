#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "controller/layout.h"
#include "runtime/protocol/timing.h"

namespace troupe::controller {

// The checkpoints that are yet to be evaluated, and which rollout has each. Training never waits
// for them, so the queue is bounded by passing over the oldest.
class Trials {
 public:
  static constexpr int64_t kMaxWaiting = 16;

  // `unscored` are the checkpoints that the run has already, and that have no score.
  Trials(const Config& config, const std::vector<Stamp>& unscored);

  // A commit is ordered, and later settled. Returns the iteration that is passed over, if any.
  void Expect(Stamp checkpoint);
  std::optional<int64_t> Settle(Stamp checkpoint, bool committed);

  // Gives waiting checkpoints to the layout's free rollouts, and returns those that got one.
  // `attached` says which of them are still there.
  template <typename Attached>
  std::vector<ProcessId> Assign(const Layout& layout, absl::Time now, Attached attached) {
    std::vector<ProcessId> chosen;
    if (trials_.empty()) return chosen;
    for (const ProcessId& id : LeastBusyFirst(layout)) {
      if (Of(id) || !attached(id)) continue;
      if (!Give(id, now)) break;
      chosen.push_back(id);
    }
    return chosen;
  }
  std::optional<Stamp> Of(const ProcessId& rollout) const;
  // Another must evaluate what this rollout had.
  void Release(const ProcessId& rollout);
  void End(Stamp checkpoint) { trials_.erase(checkpoint); }

  // Follows the trial of a rollout that has one. Returns whether it has progressed.
  bool Hear(const ProcessId& rollout, const wire::Report& report, absl::Time now);
  // How long it had gone without progress when the rollout last reported.
  absl::Duration Stillness(const ProcessId& rollout, absl::Time now) const;

  bool enabled() const { return period_ > 0; }
  bool empty() const { return trials_.empty(); }
  std::vector<ProcessId> Busy() const;
  // These must not be pruned.
  std::vector<int64_t> Iterations() const;

 private:
  struct Trial {
    bool saved = false;
    std::optional<ProcessId> rollout = std::nullopt;
    int64_t progress = -1;
    absl::Time excused = AwakeClock::Start();

    bool waits() const { return saved && !rollout; }
  };

  static std::vector<ProcessId> LeastBusyFirst(const Layout& layout);
  bool IsDue(Stamp checkpoint) const;
  bool Give(const ProcessId& rollout, absl::Time now);

  const int64_t period_;
  const int64_t final_version_;
  std::map<Stamp, Trial> trials_;
};

}  // namespace troupe::controller
