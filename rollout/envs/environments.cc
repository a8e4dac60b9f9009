#include "rollout/envs/environments.h"

#include "rollout/envs/acrobot.h"
#include "rollout/envs/cartpole.h"
#include "rollout/envs/mountain_car.h"
#include "rollout/envs/pendulum.h"
#include "rollout/envs/task_environments.h"
#include "rollout/managed/environments.h"
#include "rollout/mujoco/locomotion.h"
#include "rollout/plugins/environments.h"
#include "rollout/python/environments.h"
#include "runtime/base/status.h"
#include "runtime/config/budget.h"

namespace troupe {
namespace {

absl::Status CheckKeys(const LoadedConfig& loaded) {
  const EnvConfig& env = loaded.config.env();
  const bool reads_task = env.id() == managed::kId || !env.plugins().empty();
  if (!reads_task && loaded.config.task_size() > 0) {
    return loaded.Error(
        "env.id",
        R"(only a managed task reads [task]; set this to "managed", or remove that table)");
  }
  for (const auto& [key, is_set] :
       {std::pair("env.kwargs", env.has_kwargs()), std::pair("env.wrappers", env.has_wrappers()),
        std::pair("env.max_episode_steps", env.has_max_episode_steps())}) {
    if (!is_set || IsPythonEnvironment(loaded.config)) continue;
    std::string cause = absl::StrCat("this key is for Python environments, and ", env.id(),
                                     " runs in C++; remove it");
    if (!reads_task)
      absl::StrAppend(&cause, ", or ask for Gymnasium's own with \"gymnasium:", env.id(), "\"");
    return loaded.Error(key, cause);
  }
  return absl::OkStatus();
}

// For whoever deploys a policy. A period of 0 is none.
template <typename Task>
EnvironmentKind Classic(std::string id, double period_seconds,
                        std::initializer_list<const char*> observed) {
  EnvironmentKind kind = KindOf<Task>(std::move(id));
  kind.spaces.set_control_period_seconds(period_seconds);
  wire::Term& term = *kind.spaces.add_observation_terms();
  term.set_name("observation");
  term.add_shape(kind.spaces.observation_size());
  term.mutable_element_names()->Assign(observed.begin(), observed.end());
  return kind;
}

}  // namespace

std::vector<EnvironmentKind>& EnvironmentKinds() {
  static std::vector<EnvironmentKind> kinds = {
      Classic<Acrobot>("Acrobot-v1", 0.2,
                       {"cos_shoulder", "sin_shoulder", "cos_elbow", "sin_elbow", "shoulder_spin",
                        "elbow_spin"}),
      Classic<CartPole>("CartPole-v1", 0.02, {"position", "velocity", "angle", "spin"}),
      Classic<MountainCar>("MountainCar-v0", 0, {"position", "velocity"}),
      Classic<MountainCarContinuous>("MountainCarContinuous-v0", 0, {"position", "velocity"}),
      Classic<Pendulum>("Pendulum-v1", 0.05, {"cos_angle", "sin_angle", "spin"}),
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
         FindEnvironment(config.env().id()) == nullptr &&
         !mujoco::IsLocomotion(config.env().id()) && config.env().plugins().empty();
}

absl::StatusOr<EnvironmentKind> EnvironmentOf(const LoadedConfig& loaded,
                                              const std::optional<Launcher>& launcher) {
  TROUPE_RETURN_IF_ERROR(CheckKeys(loaded));
  const std::string id(loaded.config.env().id());
  if (id == managed::kId) return managed::KindOf(loaded);
  if (!loaded.config.env().plugins().empty()) return plugins::KindOf(loaded);
  if (const EnvironmentKind* kind = FindEnvironment(id)) return *kind;
  if (mujoco::IsLocomotion(id)) return mujoco::LocomotionOf(loaded);
  return python::KindOf(loaded, launcher);
}

}  // namespace troupe
