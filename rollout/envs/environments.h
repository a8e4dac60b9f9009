#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/wire.pb.h"
#include "rollout/envs/step_buffers.h"
#include "runtime/config/config.h"
#include "runtime/device/device.h"
#include "runtime/python/launcher.h"

namespace troupe {

struct Frame {
  int64_t width = 0;
  int64_t height = 0;
  std::vector<uint8_t> rgb;      // [height, width, 3], from the top.
  double frames_per_second = 0;  // At one frame a step; 0 if it is not known.
};

// Some of the job's environments, stepped together. One that ends is reset within the same step.
// Call Reset or Load, and then Step as often as needed. Each leaves observations in the
// StepBuffers. Where they run on the device, no call waits for it, and a warm Step allocates
// nothing. Those made for Purpose::kEvalReset owe one episode each, and may stand still after it.
class Environments {
 public:
  virtual ~Environments() = default;

  virtual void Reset(Device device) = 0;
  virtual void Step(Device device) = 0;

  // Spaces.state_bytes for each environment, on the device: all that it needs to go on elsewhere.
  virtual void Save(Device device, std::byte* state) = 0;
  virtual void Load(Device device, const std::byte* state) = 0;

  // Whether all of Step is captured, and so may be part of a larger graph.
  virtual bool captured() const = 0;
  // The seconds in each of its parts since the last call, if it is asked to time them.
  virtual std::vector<std::pair<std::string, double>> TakeTimers() { return {}; }
  // Adds the tallies and the warning that have gathered since the last call.
  virtual void TakeNotes(wire::Fragment& /*fragment*/) {}

  // Why a call since the last Reset failed. The buffers then mean nothing, and Step does nothing.
  // DataLoss says that another Reset may mend it.
  virtual absl::Status status() const { return absl::OkStatus(); }

  // Draws the first environment as it is now. It needs EnvironmentSetup::renders.
  virtual absl::StatusOr<Frame> Render(Device /*device*/) {
    return absl::UnimplementedError("this environment cannot be drawn");
  }
};

struct EnvironmentSetup {
  const EnvConfig& config;
  EnvironmentKeys keys;
  StepBuffers io;
  Stream* stream;
  bool renders = false;
};

// What is kept of the job's first `envs` environments, in every so many batches.
struct Recorder {
  int64_t width() const {
    int64_t sum = 0;
    for (const auto& [name, size] : terms) sum += size;
    return sum;
  }

  int64_t envs = 0;
  int64_t every_iterations = 1;
  std::vector<std::pair<std::string, int64_t>> terms;
};

struct EnvironmentKind {
  std::string id;
  wire::Spaces spaces;
  std::function<std::unique_ptr<Environments>(const EnvironmentSetup&)> make;
  Recorder recorder = {};
  int64_t episodes_at_once = 1024;  // The most environments that an evaluation may make together.
};

// The built-in kinds. A program may add its own before it runs a job.
std::vector<EnvironmentKind>& EnvironmentKinds();

// Null if there is none.
const EnvironmentKind* FindEnvironment(std::string_view id);

// Whether env.id is left to Python, as every id is that this program does not know.
bool IsPythonEnvironment(const Config& config);

// The config's: one of those, its managed task, or a Python one. That needs the env.spaces which
// the launch found, and the run's launcher (ReadLauncher), which says where its code is; no process
// starts before a Reset. An error names the key.
absl::StatusOr<EnvironmentKind> EnvironmentOf(const LoadedConfig& loaded,
                                              const std::optional<Launcher>& launcher = {});

}  // namespace troupe
