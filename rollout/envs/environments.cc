#include "rollout/envs/environments.h"

#include "rollout/envs/acrobot.h"
#include "rollout/envs/cartpole.h"
#include "rollout/envs/mountain_car.h"
#include "rollout/envs/pendulum.h"
#include "rollout/envs/task_environments.h"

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

}  // namespace troupe
