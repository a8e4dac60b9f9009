#pragma once

#include "rollout/envs/environments.h"
#include "rollout/envs/step_buffers.h"
#include "runtime/data/fragment.h"

namespace troupe {

// Calls `visit(array, width)` for each of the arrays that environments write.
template <typename Visit>
void ForEachResult(const EnvironmentKind& kind, StepBuffers& io, const Visit& visit) {
  const wire::Spaces& spaces = kind.spaces;
  visit(io.observations, spaces.observation_size());
  visit(io.critic_observations, spaces.critic_observation_size());
  visit(io.rewards, 1);
  visit(io.terminated, 1);
  visit(io.truncated, 1);
  visit(io.final_observations, CriticInputs(spaces));
  visit(io.episode_returns, 1);
  visit(io.episode_lengths, 1);
  visit(io.episode_metrics, spaces.episode_metrics_size());
  visit(io.recorded, kind.recorder.width());
}

}  // namespace troupe
