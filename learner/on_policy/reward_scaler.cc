#include "learner/on_policy/reward_scaler.h"

#include <algorithm>

namespace troupe::learner {

absl::StatusOr<const float*> RewardScaler::Scale(Device device, const Trajectories& batch,
                                                 Collective& collective) {
  buffer_.resize(batch.samples());
  float* out = buffer_.data();
  const float* rewards = batch.rewards.data();
  ForEach(device, batch.envs.size(),
          [=, gamma = gamma_, running = running_returns_.data() + batch.envs.begin,
           envs = batch.envs.size(), samples = batch.samples(),
           terminated = batch.terminated.data(), truncated = batch.truncated.data()](int64_t env) {
            for (int64_t i = env; i < samples; i += envs) {
              running[env] = gamma * running[env] + rewards[i];
              out[i] = static_cast<float>(running[env]);
              if ((terminated[i] | truncated[i]) != 0) running[env] = 0;
            }
          });
  TROUPE_RETURN_IF_ERROR(GatherShares(collective,
                                      std::as_writable_bytes(std::span(running_returns_)),
                                      std::ssize(running_returns_)));
  TROUPE_RETURN_IF_ERROR(normalizer_.Update(buffer_, collective));
  ForEach(device, batch.samples(), [=, scale = normalizer_.inverse_std(0)](int64_t i) {
    out[i] = std::clamp(rewards[i] * scale, -Normalizer::kClip, Normalizer::kClip);
  });
  return out;
}

void RewardScaler::AddViews(TensorViews& views) {
  normalizer_.AddViews("return_normalizer", views);
  views.Add("running_returns", {std::ssize(running_returns_)}, running_returns_.data());
}

}  // namespace troupe::learner
