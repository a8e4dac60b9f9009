#include "rollout/envs/environments.h"

#include "absl/strings/str_join.h"
#include "rollout/envs/acrobot.h"
#include "rollout/envs/cartpole.h"
#include "rollout/envs/mountain_car.h"
#include "rollout/envs/pendulum.h"
#include "rollout/envs/task_environments.h"
#include "rollout/managed/environments.h"
#include "runtime/config/budget.h"
#include "runtime/config/suggest.h"
#include "runtime/config/text.h"

namespace troupe {

std::vector<EnvironmentKind>& EnvironmentKinds() {
  static std::vector<EnvironmentKind> kinds = {
      KindOf<Acrobot>("Acrobot-v1"),
      KindOf<CartPole>("CartPole-v1"),
      KindOf<MountainCar>("MountainCar-v0"),
      KindOf<MountainCarContinuous>("MountainCarContinuous-v0"),
      KindOf<Pendulum>("Pendulum-v1"),
  };
  return kinds;
}

const EnvironmentKind* FindEnvironment(std::string_view id) {
  for (const EnvironmentKind& kind : EnvironmentKinds()) {
    if (kind.id == id) return &kind;
  }
  return nullptr;
}

bool IsPythonEnvironment(const Config& config) {
  return !TrainsLanguageModel(config) && config.env().id() != managed::kId &&
         FindEnvironment(config.env().id()) == nullptr;
}

absl::StatusOr<EnvironmentKind> EnvironmentOf(const LoadedConfig& loaded,
                                              const std::optional<Launcher>& /*launcher*/) {
  const std::string id(loaded.config.env().id());
  if (id == managed::kId) return managed::KindOf(loaded);
  if (loaded.config.task_size() > 0) {
    return loaded.Error(
        "env.id",
        R"(only a managed task reads [task]; set this to "managed", or remove that table)");
  }
  if (const EnvironmentKind* kind = FindEnvironment(id)) return *kind;
  std::vector<std::string> ids;
  for (const EnvironmentKind& known : EnvironmentKinds()) ids.push_back(known.id);
  ids.emplace_back(managed::kId);
  return loaded.Error(
      "env.id", absl::StrCat("there is no environment \"", Printable(id), "\"", DidYouMean(id, ids),
                             "; use one of ", absl::StrJoin(ids, ", ")));
}

}  // namespace troupe
