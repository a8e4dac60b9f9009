#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "proto/wire.pb.h"
#include "runtime/base/random.h"
#include "runtime/device/device.h"

namespace troupe {

// One step's arrays, each with a row for every environment.
struct StepBuffers {
  const float* actions;
  float* observations;  // Of the next episode, where one ended.
  float* rewards;
  uint8_t* terminated;
  uint8_t* truncated;
  // Written only where an episode ended.
  float* final_observations;
  float* episode_returns;
  float* episode_lengths;
};

// Some of the job's environments, stepped together. One that ends is reset within the same step.
// Call Reset or fill state(), then Observe, then Step as often as needed.
class Environments {
 public:
  virtual ~Environments() = default;

  virtual void Reset(Device device) = 0;
  virtual void Observe(Device device, float* observations) const = 0;

  // `step` counts from 0 over the whole job, and keys the random streams.
  virtual void Step(Device device, int64_t step, const StepBuffers& buffers) = 0;

  // Spaces.state_bytes for each environment: all that it needs to go on in another process.
  virtual std::span<std::byte> state() = 0;
};

// Which environments to make, by their indices in the job, and the streams that reset them.
struct EnvironmentKeys {
  uint64_t seed;
  Purpose purpose;
  Range indices;
};

struct EnvironmentKind {
  std::string id;
  wire::Spaces spaces;
  std::function<std::unique_ptr<Environments>(const EnvironmentKeys&)> make;
};

// The built-in kinds. A program may add its own before it runs a job.
std::vector<EnvironmentKind>& EnvironmentKinds();

// Null if there is none.
const EnvironmentKind* FindEnvironment(std::string_view id);

}  // namespace troupe
