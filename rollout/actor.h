#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "models/policy.h"
#include "rollout/envs/environments.h"
#include "rollout/rollout_machine.h"
#include "runtime/data/fragment.h"

namespace troupe::rollout {

// A rollout replica's compute: it runs a policy in environments. Use it from one thread.
class Actor {
 public:
  // Work ends early with Cancelled while `cancelled` is set.
  Actor(const Config& config, const EnvironmentKind& kind, const std::atomic<bool>& cancelled)
      : config_(config), kind_(kind), cancelled_(cancelled) {}

  absl::StatusOr<std::vector<wire::Fragment>> Run(Device device, const Collect& collect);

  // One episode in each of its own environments, so that short episodes are not favoured.
  absl::StatusOr<wire::Scores> Run(Device device, const Evaluate& evaluate);

 private:
  absl::Status Adopt(const WeightsPtr& weights);
  absl::Status Restart(Device device, Range envs, const std::string& state);
  absl::Status ScoreEpisodes(Device device, Range episodes, wire::Scores& scores);

  // Fills row `row` of `out`, and the observations of the next.
  absl::Status Step(Device device, Environments& environments, int64_t step,
                    const std::optional<ActionNoise>& noise, int64_t row, Trajectories& out);

  const Config& config_;
  const EnvironmentKind& kind_;
  const std::atomic<bool>& cancelled_;

  std::unique_ptr<Policy> policy_;
  WeightsPtr adopted_;
  std::unique_ptr<Environments> environments_;
  std::optional<Trajectories> trajectories_;

  // For one step.
  std::vector<float> clipped_actions_;
  std::vector<float> final_observations_;
  std::vector<float> episode_returns_;
  std::vector<float> episode_lengths_;
};

}  // namespace troupe::rollout
