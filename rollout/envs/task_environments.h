#pragma once

#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "rollout/envs/environments.h"
#include "rollout/envs/task.h"

namespace troupe {

template <typename Task>
struct Episode {
  Task task;
  double total_reward;
  int64_t steps;

  // A reset draws from the stream of the step that follows it.
  TROUPE_HOST_DEVICE void Begin(const EnvironmentKeys& keys, int64_t row, int64_t step) {
    Random random(keys.seed, keys.purpose, keys.indices.begin + row, step);
    task.Reset(random);
    total_reward = 0;
    steps = 0;
  }
};

template <typename Task>
struct StepTask {
  Episode<Task>* episodes;
  EnvironmentKeys keys;
  int64_t step;
  StepBuffers io;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    constexpr int64_t kWidth = Task::kShape.observation_size;
    Episode<Task>& episode = episodes[row];
    const Outcome outcome = episode.task.Step(io.actions + row);
    episode.total_reward += outcome.reward;
    const bool truncated = ++episode.steps >= Task::kShape.max_steps;
    io.rewards[row] = static_cast<float>(outcome.reward);
    io.terminated[row] = outcome.terminated ? 1 : 0;
    io.truncated[row] = truncated ? 1 : 0;
    if (outcome.terminated || truncated) {
      episode.task.Observe(io.final_observations + row * kWidth);
      io.episode_returns[row] = static_cast<float>(episode.total_reward);
      io.episode_lengths[row] = static_cast<float>(episode.steps);
      episode.Begin(keys, row, step + 1);
    }
    episode.task.Observe(io.observations + row * kWidth);
  }
};

// Many copies of a task, as Environments.
template <typename Task>
class TaskEnvironments final : public Environments {
  static_assert(std::is_trivially_copyable_v<Task> && sizeof(Task) % sizeof(double) == 0,
                "A task is saved as bytes, which must hold no padding");

 public:
  explicit TaskEnvironments(const EnvironmentKeys& keys)
      : keys_(keys), episodes_(keys.indices.size()) {}

  void Reset(Device device) override {
    ForEach(device, keys_.indices.size(), [episodes = episodes_.data(), keys = keys_](int64_t row) {
      episodes[row].Begin(keys, row, 0);
    });
  }

  void Observe(Device device, float* observations) const override {
    ForEach(device, keys_.indices.size(), [=, episodes = episodes_.data()](int64_t row) {
      episodes[row].task.Observe(observations + row * Task::kShape.observation_size);
    });
  }

  void Step(Device device, int64_t step, const StepBuffers& buffers) override {
    ForEach(device, keys_.indices.size(), StepTask<Task>{episodes_.data(), keys_, step, buffers});
  }

  std::span<std::byte> state() override { return std::as_writable_bytes(std::span(episodes_)); }

 private:
  const EnvironmentKeys keys_;
  std::vector<Episode<Task>> episodes_;
};

template <typename Task>
EnvironmentKind KindOf(std::string id) {
  wire::Spaces spaces;
  spaces.set_observation_size(Task::kShape.observation_size);
  spaces.set_action_choices(Task::kShape.action_choices);
  if (Task::kShape.action_choices == 0) {
    spaces.add_action_low(-Task::kShape.action_bound);
    spaces.add_action_high(Task::kShape.action_bound);
  }
  spaces.set_state_bytes(sizeof(Episode<Task>));
  return {std::move(id), spaces, [](const EnvironmentKeys& keys) {
            return std::make_unique<TaskEnvironments<Task>>(keys);
          }};
}

}  // namespace troupe
