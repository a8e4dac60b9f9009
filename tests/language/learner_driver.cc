// For test_losses.py: learner_driver CONFIG GROUPS LEARNERS OUTPUT trains one iteration on the
// groups of a JSON file, saves the state, and prints the iteration's metrics.

#include <fstream>
#include <iostream>

#include "learner/trainer.h"
#include "runtime/config/budget.h"
#include "runtime/config/config.h"
#include "runtime/data/completions.h"
#include "runtime/data/json.h"
#include "runtime/data/safetensors.h"
#include "tests/models/ranks.h"

namespace troupe::learner {
namespace {

std::vector<PromptGroup> ReadGroups(const char* path) {
  std::vector<PromptGroup> groups;
  for (const Json& entry : Json::parse(std::ifstream(path))) {
    groups.push_back({0, entry.at("prompt"), {}});
    for (const Json& one : entry.at("completions")) {
      ScoredCompletion& completion = groups.back().completions.emplace_back();
      one.at("tokens").get_to(completion.tokens);
      for (const Json& value : one.at("log_probs"))
        completion.log_probs.push_back(value.is_null() ? NAN : value.get<float>());
      if (!one.at("reward").is_null()) completion.reward = one.at("reward").get<double>();
    }
  }
  return groups;
}

absl::StatusOr<Trained> Learn(const Config& config, std::span<const PromptGroup> groups,
                              const std::shared_ptr<Collective>& ring) {
  const std::unique_ptr<Store> store = OpenFolderStore(".");
  Trainer trainer(config, *store);
  const Range share = Share(SourceCount(config), ring->size(), ring->rank());
  Connect connect;
  ToWire(share, connect.plan.mutable_envs());
  TROUPE_RETURN_IF_ERROR(trainer.Run(connect, ring).status());
  TROUPE_RETURN_IF_ERROR(trainer.Run(Restore{}).status());
  Train train;
  if (!share.empty()) {
    const auto message = NewEnvelope({{wire::ROLLOUT, 0}}, 0);
    ToWire(share, message->mutable_fragment()->mutable_envs());
    PackGroups(groups.subspan(share.begin, share.size()), *message->mutable_fragment());
    train.fragments.push_back(message);
  }
  return trainer.Run({}, train);
}

void Main(char** argv) {
  const Config config = Must(LoadConfigFile(argv[1])).config;
  const std::vector<PromptGroup> groups = ReadGroups(argv[2]);
  Json ranks(std::stoul(argv[3]), Json::object());
  WithRings(static_cast<int>(ranks.size()), [&](const std::shared_ptr<Collective>& ring) {
    const absl::StatusOr<Trained> trained = Learn(config, groups, ring);
    Json& report = ranks[ring->rank()];
    if (!trained.ok()) {
      report["error"] = trained.status().message();
      return;
    }
    report["warning"] = trained->record.warning();
    for (const auto& metric : trained->record.metrics())
      report[std::string(metric.name())] = metric.value();
    if (ring->rank() == 0) std::ofstream(argv[4]) << EncodeSafetensors(Flatten(*trained->snapshot));
  });
  std::cout << DumpJson(ranks);
}

}  // namespace
}  // namespace troupe::learner

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): it ends the test.
  if (argc != 5) return 2;
  troupe::learner::Main(argv);
}
