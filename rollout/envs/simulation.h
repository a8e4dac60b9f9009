#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "rollout/envs/environments.h"
#include "runtime/device/buffer.h"

namespace troupe {

// Environments with their StepBuffers, and the ways between those and the host.
class Simulation {
 public:
  Simulation(const EnvironmentKind& kind, const EnvConfig& config, const EnvironmentKeys& keys,
             Stream* stream, bool renders = false);

  const EnvironmentKeys& keys() const { return keys_; }
  const StepBuffers& io() const { return io_; }
  Environments& environments() { return *environments_; }

  void SetStep(Device device, int64_t step);
  // Takes io().actions, and counts the step.
  void Step(Device device);

  // An empty state resets the environments, with the random streams of `step`.
  absl::Status Load(Device device, std::string_view state, int64_t step = 0);
  absl::StatusOr<std::string> Save(Device device);

  // Sends the buffers, as the work so far leaves them, to the host. On a GPU the next step may be
  // queued, and may use the other of two slots, before this one is awaited. On the CPU it may not.
  // The wait reports environments that have failed.
  void StartFetch(Device device, int slot);
  absl::StatusOr<StepBuffers> AwaitFetch(Device device, int slot);

 private:
  // Lays the buffers out in one block, so that one copy moves them all, and returns its size.
  int64_t LayOut(std::byte* block, StepBuffers& io) const;

  const EnvironmentKind& kind_;
  const EnvironmentKeys keys_;
  Buffer<std::byte> block_;
  std::array<Buffer<std::byte>, 2> staged_;
  std::array<Buffer<std::byte>, 2> pinned_;
  Mirror<std::byte> state_;
  StepBuffers io_{};
  std::unique_ptr<Environments> environments_;
};

}  // namespace troupe
