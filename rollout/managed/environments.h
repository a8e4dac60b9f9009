#pragma once

#include <span>
#include <vector>

#include "rollout/envs/environments.h"
#include "rollout/envs/stage.h"
#include "rollout/managed/world.h"

namespace troupe::managed {

inline constexpr std::string_view kId = "managed";

// The config's [task], checked.
absl::StatusOr<EnvironmentKind> KindOf(const LoadedConfig& loaded);

// Runs a task's phases in their order.
class ManagedEnvironments final : public Environments {
 public:
  // Any error stays in `task`, and the environments may then not be used.
  ManagedEnvironments(const Table& task, const Resources& resources, const EnvironmentSetup& setup);

  const wire::Spaces& spaces() const { return spaces_; }
  const Recorder& recorder() const { return recorder_; }
  bool needs_host() const { return !world_.on_host.empty(); }

  void Reset(Device device) override;
  void Step(Device device) override;
  void Save(Device device, std::byte* state) override;
  void Load(Device device, const std::byte* state) override;
  bool captured() const override { return captured_; }
  absl::Status status() const override { return world_.status; }
  std::vector<std::pair<std::string, double>> TakeTimers() override;

  // These begin new episodes between two steps, and leave the other environments as they are. The
  // mask or the rows' numbers are on the device.
  void ResetWhere(Device device, const uint8_t* mask);
  void ResetRows(Device device, std::span<const int64_t> rows);

 private:
  void RunStep(Device device);
  void ResetMarked(Device device);
  void Run(Device device, std::initializer_list<Phase> phases);
  void BeginEpisodes(Device device);

  World world_;
  wire::Spaces spaces_;
  Recorder recorder_;
  int decimation_ = 1;
  std::vector<Stage> stages_;  // By phase.
  bool captured_;
  Graph whole_step_;
  std::vector<double> seconds_;  // By manager; empty unless they are timed.
};

}  // namespace troupe::managed
