#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "rollout/actor.h"
#include "tests/models/fixtures.h"

namespace troupe::rollout {

// An Actor with everything that it borrows.
struct Rig {
  Rig(Config config, EnvironmentKind kind) : config(std::move(config)), kind(std::move(kind)) {}

  const Config config;
  const EnvironmentKind kind;
  std::atomic<bool> cancelled = false;
  Actor actor{config, kind, cancelled};
};

inline WeightsPtr SomeWeights(const Config& config, const EnvironmentKind& kind,
                              uint64_t seed = 1) {
  const auto policy = Must(Policy::Create(config, kind.spaces));
  policy->Initialize(seed);
  Perturb(*policy, seed);
  return std::make_shared<wire::Weights>(policy->Export());
}

// As one fragment. Batch 0 resets the environments, and later ones go on.
inline Collect CollectOrder(int64_t batch, WeightsPtr weights, Range envs) {
  return {.batch = batch,
          .weights = std::move(weights),
          .envs = envs,
          .parts = {envs},
          .env_state = batch == 0 ? std::optional<std::string>("") : std::nullopt,
          .host_peers = 1};
}

}  // namespace troupe::rollout
