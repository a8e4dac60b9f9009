// Lets the Python tests drive one built-in environment. The only argument is its id, or a job's
// TOML file. Each line of input gets one line of numbers:
//
//   spaces      observation size, choices, lower bounds, upper bounds
//   reset N     the task's state, as the job's environment N starts
//   set X...    the observation, after starting an episode in that state
//   observe     the observation
//   step A...   reward, terminated, truncated, episode return, episode length, observation,
//               final observation, the task's state

#include <cstring>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#include "rollout/envs/simulation.h"
#include "runtime/base/status.h"
#include "runtime/data/fragment.h"

namespace troupe {
namespace {

template <typename... Lists>
void Print(const Lists&... lists) {
  const auto print = [](const auto& list) {
    for (const double value : list) std::cout << std::setprecision(17) << value << ' ';
  };
  (print(lists), ...);
  std::cout << '\n' << std::flush;
}

class Driver {
 public:
  explicit Driver(const EnvironmentKind& kind) : kind_(kind) { Reset(0); }

  // Returns false for an unknown verb.
  bool Obey(const std::string& verb, const std::vector<double>& numbers) {
    const wire::Spaces& spaces = kind_.spaces;
    if (verb == "spaces") {
      Print(std::vector<double>{1.0 * spaces.observation_size(), 1.0 * spaces.action_choices()},
            spaces.action_low(), spaces.action_high());
    } else if (verb == "reset") {
      Reset(static_cast<int64_t>(numbers.at(0)));
      Print(TaskState());
    } else if (verb == "set" && numbers.size() == TaskState().size()) {
      Set(numbers);
    } else if (verb == "observe") {
      Print(std::span(simulation_->io().observations, spaces.observation_size()));
    } else if (verb == "step" && std::ssize(numbers) == ActionSize(spaces)) {
      Step(numbers);
    } else {
      return false;
    }
    return true;
  }

 private:
  void Reset(int64_t index) {
    simulation_.emplace(kind_, EnvConfig::default_instance(),
                        EnvironmentKeys{1, Purpose::kReset, index, 1}, nullptr);
    simulation_->Load({}, "").IgnoreError();
  }

  // A classic episode is its task's doubles, then its return and its length.
  std::vector<double> TaskState() {
    std::vector<double> state(kind_.spaces.state_bytes() / sizeof(double) - 2);
    std::memcpy(state.data(), simulation_->Save({})->data(), state.size() * sizeof(double));
    return state;
  }

  void Set(const std::vector<double>& state) {
    std::string episode(kind_.spaces.state_bytes(), 0);
    std::memcpy(episode.data(), state.data(), state.size() * sizeof(double));
    simulation_->Load({}, episode).IgnoreError();
    Print(std::span(simulation_->io().observations, kind_.spaces.observation_size()));
  }

  void Step(const std::vector<double>& action) {
    const StepBuffers& io = simulation_->io();
    const auto width = static_cast<size_t>(kind_.spaces.observation_size());
    std::ranges::copy(action, io.actions);
    simulation_->Step({});
    Print(std::vector<double>{*io.rewards, 1.0 * *io.terminated, 1.0 * *io.truncated,
                              *io.episode_returns, *io.episode_lengths},
          std::span(io.observations, width), std::span(io.final_observations, width), TaskState());
  }

  const EnvironmentKind& kind_;
  std::optional<Simulation> simulation_;
};

absl::StatusOr<EnvironmentKind> KindNamed(const std::string& name) {
  TROUPE_ASSIGN_OR_RETURN(
      const LoadedConfig loaded,
      name.ends_with(".toml") ? LoadConfigFile(name) : LoadConfig(name, "env.id = '" + name + "'"));
  return EnvironmentOf(loaded);
}

}  // namespace
}  // namespace troupe

int main(int argc, char** argv) {
  const auto kind = troupe::KindNamed(argc == 2 ? argv[1] : "");
  if (!kind.ok()) {
    std::cerr << kind.status().message() << "\nusage: env_driver ID|FILE.toml\n";
    return 2;
  }
  troupe::Driver driver(*kind);
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    std::string verb;
    words >> verb;
    std::vector<double> numbers;
    for (double number = 0; words >> number;) numbers.push_back(number);
    if (driver.Obey(verb, numbers)) continue;
    std::cerr << "env_driver: cannot do \"" << line << "\"\n";
    return 2;
  }
  return 0;
}
