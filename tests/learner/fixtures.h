#pragma once

#include <cmath>
#include <memory>
#include <string_view>

#include "learner/algorithms/algorithm.h"
#include "tests/models/fixtures.h"
#include "tests/models/ranks.h"

namespace troupe::learner {

inline std::unique_ptr<Algorithm> NewPpo(const Config& config, const wire::Spaces& spaces) {
  std::unique_ptr<Algorithm> ppo = Must(MakeAlgorithm(config, spaces));
  ppo->Initialize();
  Perturb(ppo->policy(), 1);
  return ppo;
}

inline Table StateOf(Algorithm& algorithm) {
  Tensors tensors = algorithm.policy().Export().tensors();
  algorithm.State().AppendTo(tensors);
  return TableOf(tensors);
}

// NaN if there is none.
inline double Metric(const wire::Record& record, std::string_view name) {
  for (const auto& metric : record.metrics()) {
    if (metric.name() == name) return metric.value();
  }
  return NAN;
}

// The whole job's batch: made-up observations, rewards and endings of every kind, and the actions
// that `behaviour` takes in them.
inline Trajectories RandomBatch(const Config& config, const wire::Spaces& spaces, Policy& behaviour,
                                uint64_t seed) {
  Trajectories batch(spaces, config.algorithm().steps_per_env(), {0, config.env().num_envs()});
  Random random(seed, Purpose::kReset, 0, 0);
  batch.observations = OffCentreRows(batch.samples() + batch.envs.size(), random);
  for (int64_t i = 0; i < batch.samples(); ++i) {
    batch.rewards[i] = 0.5F + 2 * random.Normal();
    const uint32_t ending = random.Below(16);
    batch.terminated[i] = ending == 0 || ending == 1 ? 1 : 0;
    batch.truncated[i] = ending == 1 || ending == 2 ? 1 : 0;
    if (batch.truncated[i] != 0) batch.final_samples.push_back(i);
    if (ending <= 2) batch.episode_samples.push_back(i);
  }
  batch.final_observations = OffCentreRows(std::ssize(batch.final_samples), random);
  batch.episode_returns.resize(batch.episode_samples.size());
  batch.episode_lengths.resize(batch.episode_samples.size(), 1);
  const int64_t step = 0;
  behaviour.Act({}, batch.observations.data(), batch.samples(),
                ActionNoise{seed, Purpose::kAction, 0, &step}, batch.actions.data(),
                batch.log_probs.data());
  return batch;
}

// What this rank would be sent of `batch`.
inline Trajectories ShareOf(const Trajectories& batch, const wire::Spaces& spaces,
                            const Collective& collective) {
  Trajectories share(spaces, batch.steps,
                     Share(batch.envs.size(), collective.size(), collective.rank()));
  if (share.envs.empty()) return share;
  wire::Fragment fragment;
  PackFragment(batch, share.envs, fragment);
  EXPECT_OK(UnpackFragment(fragment, share));
  return share;
}

inline wire::Record TrainAlone(Algorithm& algorithm, const Trajectories& batch, int64_t version = 0,
                               Device device = {}) {
  Alone alone;
  wire::Record record;
  EXPECT_OK(algorithm.Train(device, batch, version, alone, record));
  return record;
}

}  // namespace troupe::learner
