#pragma once

#include "models/kernels.h"
#include "rollout/kernels.h"
#include "tests/support/simulated_gpu.h"
#include "tests/support/status.h"
#include "tools/self_test/workloads.h"

// For environments that the host steps.
namespace troupe::self_test {

inline absl::StatusOr<Task> TaskOf(std::string_view text, const Settings& settings = {}) {
  std::vector<Override> overrides;
  for (const std::string& setting : settings) overrides.push_back(Must(ParseSetFlag(setting)));
  const absl::StatusOr<LoadedConfig> loaded = LoadConfig("job.toml", text, overrides);
  if (!loaded.ok()) return loaded.status();
  absl::StatusOr<EnvironmentKind> kind = EnvironmentOf(*loaded);
  if (!kind.ok()) return kind.status();
  return Task{loaded->config, *std::move(kind)};
}

struct Stepper {
  explicit Stepper(Task made, Range envs = {0, 1}, Device on = {})
      : task(std::move(made)),
        device(on),
        simulation(task.kind, task.config.env(), {7, Purpose::kReset, envs.begin, envs.size()},
                   device.stream),
        io(simulation.io()) {
    EXPECT_OK(simulation.Load(device, ""));
  }

  absl::Status Play(Range steps) {
    return self_test::Play(task, simulation, device, steps, results);
  }
  std::string State() { return Must(simulation.Save(device)); }

  // These three are for the first environment, on the CPU.
  void Step(const std::vector<float>& action, int times = 1) {
    std::ranges::copy(action, io.actions);
    for (int i = 0; i < times; ++i) simulation.Step(device);
  }
  std::vector<float> Seen() const {
    return {io.observations, io.observations + task.kind.spaces.observation_size()};
  }
  float Metric(std::string_view name) const {
    const auto& names = task.kind.spaces.episode_metrics();
    EXPECT_THAT(names, testing::Contains(name));
    return io.episode_metrics[std::ranges::find(names, name) - names.begin()];
  }

  const Task task;
  const Device device;
  Simulation simulation;
  const StepBuffers& io;
  Results results;
};

// Neither threads, nor the mode, nor a GPU for the policy, nor who steps which environments, nor a
// move between processes may change a bit.
inline void ExpectReproducible(std::string_view text, Settings settings, int64_t steps) {
  settings.insert(settings.end(), {"env.num_envs=3", "algorithm.steps_per_env=5", "eval.episodes=0",
                                   "model.backend=kernels", "env.mode=reference"});
  Stepper whole(Must(TaskOf(text, settings)), {0, 6});
  ASSERT_OK(whole.Play({0, steps}));

  settings.back() = "env.mode=captured";
  const Task task = Must(TaskOf(text, settings));
  ThreadPool pool(3);
  SimulatedGpu gpu{RolloutKernels{}, ModelKernels{}};
  for (const Device device : {Device{.pool = &pool}, Device{.pool = &pool, .stream = &gpu}}) {
    Stepper other(task, {0, 6}, device);
    ASSERT_OK(other.Play({0, steps}));
    EXPECT_EQ(Difference(whole.results, other.results), "");
    EXPECT_TRUE(other.State() == whole.State());
  }
  EXPECT_EQ(Difference(Must(Act(task, {})), Must(Act(task, {.stream = &gpu}))), "");

  std::string parts;
  for (const auto& [envs, device] :
       {std::pair(Range{0, 1}, Device{}), std::pair(Range{1, 6}, Device{.stream = &gpu})}) {
    Stepper before(task, envs);
    ASSERT_OK(before.Play({0, steps / 2}));
    Stepper after(task, envs, device);
    ASSERT_OK(after.simulation.Load(device, before.State()));
    if (device.stream == nullptr) {
      EXPECT_EQ(after.Seen(), before.Seen());
    }
    ASSERT_OK(after.Play({steps / 2, steps}));
    parts += after.State();
  }
  EXPECT_TRUE(parts == whole.State());
}

}  // namespace troupe::self_test
