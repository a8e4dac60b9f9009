// Lets a test step a Python environment as a rollout does. The arguments are KEY=VALUE. It prints
// env.spaces, and then a line of JSON for each that it reads: {"make": {first, count, evaluates,
// renders}}, {"reset": STEP}, {"step": ACTIONS}, {"notes": null} or {"render": null}.

#include <iostream>

#include "rollout/envs/simulation.h"
#include "rollout/python/description.h"
#include "runtime/base/status.h"
#include "runtime/data/fragment.h"
#include "runtime/process/exit.h"

namespace troupe {
namespace {

class Driver {
 public:
  Driver(const Config& config, const EnvironmentKind& kind) : config_(config), kind_(kind) {}

  absl::StatusOr<Json> Obey(const std::string& verb, const Json& argument) {
    if (verb == "make") return Make(argument);
    if (verb == "notes") return Notes();
    if (verb == "render") return Render();
    if (verb == "reset") {
      TROUPE_RETURN_IF_ERROR(simulation_->Load({}, "", argument));
    } else {
      std::ranges::copy(argument.get<std::vector<float>>(), simulation_->io().actions);
      simulation_->Step({});
    }
    TROUPE_ASSIGN_OR_RETURN(const StepBuffers io, simulation_->AwaitFetch({}, 0));
    const auto rows = [this](const auto* values, int64_t width) {
      return std::span(values, simulation_->keys().count * width);
    };
    return Json{{"observations", rows(io.observations, kind_.spaces.observation_size())},
                {"critic", rows(io.critic_observations, kind_.spaces.critic_observation_size())},
                {"final", rows(io.final_observations, CriticInputs(kind_.spaces))},
                {"rewards", rows(io.rewards, 1)},
                {"terminated", rows(io.terminated, 1)},
                {"truncated", rows(io.truncated, 1)},
                {"returns", rows(io.episode_returns, 1)},
                {"lengths", rows(io.episode_lengths, 1)}};
  }

 private:
  Json Make(const Json& shape) {
    const EnvironmentKeys keys = {
        static_cast<uint64_t>(config_.seed()),
        shape["evaluates"] == true ? Purpose::kEvalReset : Purpose::kReset, shape["first"],
        shape["count"]};
    simulation_.reset();
    simulation_ =
        std::make_unique<Simulation>(kind_, config_.env(), keys, nullptr, shape["renders"] == true);
    return Json::object();
  }

  Json Notes() {
    wire::Fragment fragment;
    simulation_->environments().TakeNotes(fragment);
    Json notes = {{"warning", fragment.warning()}};
    for (const wire::Tally& tally : fragment.tallies())
      notes[std::string(tally.name())] = tally.sum() / tally.count();
    return notes;
  }

  absl::StatusOr<Json> Render() {
    TROUPE_ASSIGN_OR_RETURN(const Frame frame, simulation_->environments().Render({}));
    return Json{{"shape", {frame.height, frame.width, 3}},
                {"rgb", frame.rgb},
                {"rate", frame.frames_per_second}};
  }

  const Config& config_;
  const EnvironmentKind& kind_;
  std::unique_ptr<Simulation> simulation_;
};

absl::Status Serve(std::span<char*> assignments) {
  std::vector<Override> overrides;
  for (const char* assignment : assignments) {
    TROUPE_ASSIGN_OR_RETURN(overrides.emplace_back(), ParseSetFlag(assignment));
  }
  TROUPE_ASSIGN_OR_RETURN(LoadedConfig loaded, LoadConfig("driver", "", overrides));
  TROUPE_ASSIGN_OR_RETURN(const python::Inspection found, python::Inspect(loaded, std::nullopt));
  loaded.config.mutable_env()->set_spaces(found.record);
  TROUPE_ASSIGN_OR_RETURN(const EnvironmentKind kind, EnvironmentOf(loaded));
  std::cout << found.record << "\n";
  Driver driver(loaded.config, kind);
  for (std::string line; std::getline(std::cin, line);) {
    const Json order = Json::parse(line);
    const absl::StatusOr<Json> answer = driver.Obey(order.begin().key(), order.front());
    std::cout << DumpJson(answer.ok() ? *answer : Json{{"error", answer.status().ToString()}})
              << "\n";
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace troupe

// NOLINTNEXTLINE(bugprone-exception-escape): a test's own bad JSON should end it.
int main(int argc, char** argv) {
  return troupe::ReportOutcome(troupe::Serve(std::span(argv, argc).subspan(1)));
}
