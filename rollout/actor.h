#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "models/policy.h"
#include "rollout/collector.h"
#include "rollout/envs/simulation.h"
#include "runtime/data/fragment.h"
#include "runtime/device/graph.h"

namespace troupe::rollout {

// The Collector of a job with environments: it runs a policy in them.
class Actor final : public Collector {
 public:
  // Takes what the recorder kept of one environment in one iteration.
  using Keep = std::function<void(int64_t iteration, int64_t env, const Tensors& terms)>;

  // Work ends early with Cancelled while `cancelled` is set.
  Actor(const Config& config, const EnvironmentKind& kind, const std::atomic<bool>& cancelled,
        Keep keep = {})
      : config_(config), kind_(kind), cancelled_(cancelled), keep_(std::move(keep)) {}

  absl::StatusOr<std::vector<wire::Fragment>> Run(Device device, const Collect& collect) override;

  // One episode in each of its own environments, so that short episodes are not favoured.
  absl::StatusOr<wire::Scores> Run(Device device, const Evaluate& evaluate) override;

 private:
  // Environments, and the graph of one step of the policy in them.
  struct Scene {
    Scene(const Actor& actor, Purpose resets, Range envs, Stream* stream);

    Simulation simulation;
    std::optional<ActionNoise> noise;
    Graph graph;
  };

  absl::Status Adopt(Device device, const WeightsPtr& weights);
  absl::Status ScoreEpisodes(Device device, Range episodes, wire::Scores& scores);
  void KeepRecordings(int64_t iteration);

  // Fills `out`, with the observations that are there now and then a row for each step.
  absl::Status Fill(Device device, Scene& scene, Trajectories& out, int64_t recorded_envs);
  void Step(Device device, Scene& scene);

  const Config& config_;
  const EnvironmentKind& kind_;
  const std::atomic<bool>& cancelled_;
  const Keep keep_;

  std::unique_ptr<Policy> policy_;
  WeightsPtr adopted_;
  std::unique_ptr<Scene> scene_;
  std::optional<Trajectories> trajectories_;
  std::vector<float> recorded_;  // [step, environment, column]
};

}  // namespace troupe::rollout
