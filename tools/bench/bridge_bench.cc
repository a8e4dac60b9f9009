// Prints the steps a second of a Python environment with discrete actions, chosen at random. The
// arguments are the number of steps to time, and then KEY=VALUE.

#include <iostream>

#include "absl/strings/numbers.h"
#include "rollout/envs/simulation.h"
#include "rollout/python/description.h"
#include "runtime/base/status.h"
#include "runtime/base/stopwatch.h"
#include "runtime/process/exit.h"

namespace troupe {
namespace {

constexpr int64_t kWarmUpSteps = 100;

absl::Status Measure(std::span<char*> words) {
  int64_t steps = 0;
  if (words.empty() || !absl::SimpleAtoi(words[0], &steps))
    return absl::InvalidArgumentError("usage: bridge_bench STEPS KEY=VALUE...");
  std::vector<Override> overrides;
  for (const char* assignment : words.subspan(1)) {
    TROUPE_ASSIGN_OR_RETURN(overrides.emplace_back(), ParseSetFlag(assignment));
  }
  TROUPE_ASSIGN_OR_RETURN(LoadedConfig loaded, LoadConfig("the benchmark", "", overrides));
  TROUPE_ASSIGN_OR_RETURN(const python::Inspection found, python::Inspect(loaded, std::nullopt));
  loaded.config.mutable_env()->set_spaces(found.record);
  TROUPE_ASSIGN_OR_RETURN(const EnvironmentKind kind, EnvironmentOf(loaded));
  const int64_t envs = loaded.config.env().num_envs();
  const auto seed = static_cast<uint64_t>(loaded.config.seed());
  Simulation simulation(kind, loaded.config.env(), {seed, Purpose::kReset, 0, envs}, nullptr);
  TROUPE_RETURN_IF_ERROR(simulation.Load({}, ""));
  Random random(seed, Purpose::kAction, 0, 0);
  const auto play = [&](int64_t count) {
    const Stopwatch stopwatch;
    for (int64_t step = 0; step < count; ++step) {
      for (float& action : std::span(simulation.io().actions, envs))
        action = static_cast<float>(random.Below(kind.spaces.action_choices()));
      simulation.Step({});
    }
    return static_cast<double>(count * envs) / stopwatch.Seconds();
  };
  play(kWarmUpSteps);
  const double speed = play(steps);
  TROUPE_RETURN_IF_ERROR(simulation.environments().status());
  std::cout << speed << "\n";
  return absl::OkStatus();
}

}  // namespace
}  // namespace troupe

int main(int argc, char** argv) {
  return troupe::ReportOutcome(troupe::Measure(std::span(argv, argc).subspan(1)));
}
