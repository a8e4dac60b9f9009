#pragma once

#include <bit>
#include <cstdint>

#include "proto/config.pb.h"
#include "runtime/base/random.h"

namespace troupe::rollout {

// Where `index` goes in a shuffle of [0, count) that `seed` and `order` choose. A Feistel network
// needs no table, so any process finds any place at once.
inline int64_t Shuffled(int64_t index, int64_t count, uint64_t seed, uint64_t order) {
  constexpr uint32_t kRounds = 8;
  const int half = (std::bit_width(static_cast<uint64_t>(count)) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half) - 1;
  // The network permutes a power of four, so it is applied until it lands within the count.
  do {
    uint64_t left = static_cast<uint64_t>(index) >> half;
    uint64_t right = static_cast<uint64_t>(index) & mask;
    for (uint32_t round = 0; round < kRounds; ++round) {
      left ^= Random(seed, Purpose::kPromptOrder, right, order, round).Bits() & mask;
      std::swap(left, right);
    }
    index = static_cast<int64_t>(left << half | right);
  } while (index >= count);
  return index;
}

// The prompt in one place of a batch. Batches take the epochs' prompts in turn, straight across
// their ends, so the order has no state that a resume could lose. Each `resample` after the first,
// 0, has a shuffle of its own.
inline int64_t PromptAt(const Config& config, int64_t batch, int64_t place, int64_t resample) {
  const DataConfig& data = config.data();
  const int64_t position = batch * config.algorithm().prompts_per_batch() + place;
  const int64_t index = position % data.train_prompts();
  if (!data.shuffle() && resample == 0) return index;
  const int64_t epoch = position / data.train_prompts();
  return Shuffled(index, data.train_prompts(), data.has_seed() ? data.seed() : config.seed(),
                  epoch * (config.algorithm().max_resamples() + 1) + resample);
}

}  // namespace troupe::rollout
