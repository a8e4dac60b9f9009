#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "rollout/envs/simulation.h"

// Short pieces of real work, whose numbers can be compared between devices and modes.
namespace troupe::self_test {

using Settings = std::vector<std::string>;  // As --set takes them.
using Results = std::map<std::string, std::vector<float>>;

// The classic environments by their ids, then "cartpole-managed", "quadrotor-velocity" and
// "every-term". Task::Load also takes "branches": Acrobot, with its choice as a MultiDiscrete.
std::vector<std::string> TaskNames();

struct Task {
  static absl::StatusOr<Task> Load(const std::string& name, const Settings& settings);

  Config config;
  EnvironmentKind kind;
};

// Actions for the job's environments `envs` that depend on nothing but those and the step.
std::vector<float> SomeActions(const wire::Spaces& spaces, Range envs, int64_t step);

// Takes steps with those actions, and appends all that they give to `results`.
absl::Status Play(const Task& task, Simulation& simulation, Device device, Range steps,
                  Results& results);

// Plays, moves to new environments through a saved state, resets some, and plays on.
absl::StatusOr<Results> StepEnvironments(const Task& task, Device device);

// A policy's batches and scores.
absl::StatusOr<Results> Act(const Task& task, Device device);

// The state and the metrics after some iterations of training, on batches that are collected on the
// CPU.
absl::StatusOr<Results> Learn(const Task& task, Device device);

// Environment steps a second, with no policy, over about `seconds`.
absl::StatusOr<double> StepsPerSecond(const Task& task, Device device, double seconds);

// What differs, if over `share` of an array's numbers are further apart than `tolerance` times
// (1 + their size); or empty.
std::string Difference(const Results& a, const Results& b, float tolerance = 0, double share = 0);

}  // namespace troupe::self_test
