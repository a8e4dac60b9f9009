#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "learner/snapshot.h"
#include "tests/simulation/timeline.h"

// Learning, with hashes for numbers. Weights are their checksum, and an environment is one word, so
// any sample that is lost, repeated, misplaced or made with other weights changes all that follows.
namespace troupe::simulation {

using Words = std::vector<uint64_t>;

inline std::string ToBytes(const Words& words) {
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(uint64_t)};
}

inline Words ToWords(std::string_view bytes) {
  Words words(bytes.size() / sizeof(uint64_t));
  if (!words.empty()) std::memcpy(words.data(), bytes.data(), words.size() * sizeof(uint64_t));
  return words;
}

inline constexpr uint32_t kInitialWeights = 1;

inline Words ResetEnvs(Range envs) {
  Words states;
  for (int64_t env = envs.begin; env < envs.end; ++env) states.push_back(Mix(env, 0));
  return states;
}

inline void StepEnvs(Words& states, int64_t batch, uint32_t weights) {
  for (uint64_t& state : states) state = Mix(Mix(state, batch), weights);
}

inline uint32_t Learn(uint32_t weights, const Words& batch) {
  uint64_t hash = weights;
  for (const uint64_t sample : batch) hash = Mix(hash, sample);
  return static_cast<uint32_t>(hash);
}

inline double Score(uint32_t weights, int64_t episode) {
  return static_cast<double>(Mix(weights, episode) % 1'000'000);
}

inline std::shared_ptr<const wire::Weights> MakeWeights(Stamp stamp, uint32_t value) {
  auto weights = std::make_shared<wire::Weights>();
  ToWire(stamp, weights->mutable_stamp());
  weights->set_checksum(value);
  return weights;
}

inline uint32_t WeightsOf(const learner::Snapshot& snapshot) {
  return snapshot.weights.back()->checksum();
}

// Whole weights have no tensors here, so one stands for bytes that fail their checksum.
inline void Damage(wire::Weights& weights) { weights.add_tensors(); }
inline bool IsDamaged(const wire::Weights& weights) { return !weights.tensors().empty(); }

// The weights of each version, as one process with no protocol at all would learn them.
inline std::vector<uint32_t> ReferenceWeights(int64_t num_envs, int64_t max_lag, int64_t batches) {
  std::vector<uint32_t> weights = {kInitialWeights};
  Words states = ResetEnvs({0, num_envs});
  for (int64_t batch = 0; batch < batches; ++batch) {
    StepEnvs(states, batch, weights[std::max<int64_t>(0, batch - max_lag)]);
    weights.push_back(Learn(weights.back(), states));
  }
  return weights;
}

}  // namespace troupe::simulation
