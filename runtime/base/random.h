#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include "runtime/device/host_device.h"

namespace troupe {

// The values enter the random streams, so they never change.
enum class Purpose : uint8_t {
  kInitialWeights = 1,
  kReset = 2,
  kAction = 3,
  kMinibatch = 4,
  kEvalReset = 5,
  kEvalAction = 6,
  kPromptOrder = 7,
  kReplaySample = 40,
  kUpdateNoise = 41,
};

// Counter-based randomness (Philox4x32-10). A stream is a pure function of its four keys, so it has
// no state to save and does not depend on which process draws it. `index` must be below 2^32 and
// `step` below 2^56. Those who share a stream each start at a block of four numbers of their own.
class Random {
 public:
  TROUPE_HOST_DEVICE Random(uint64_t seed, Purpose purpose, uint64_t index, uint64_t step,
                            uint32_t first_block = 0)
      : seed_(seed),
        counter_{first_block, static_cast<uint32_t>(index), static_cast<uint32_t>(step),
                 static_cast<uint32_t>(step >> 32) << 8 | static_cast<uint32_t>(purpose)} {}

  TROUPE_HOST_DEVICE uint32_t Bits() {
    if (used_ == 4) Refill();
    return block_[used_++];
  }

  // In (0, 1).
  TROUPE_HOST_DEVICE double Uniform() { return (Bits() + 0.5) * 0x1p-32; }

  TROUPE_HOST_DEVICE double Uniform(double low, double high) {
    return low + (high - low) * Uniform();
  }

  // In [0, n).
  TROUPE_HOST_DEVICE uint32_t Below(uint32_t n) {
    return static_cast<uint32_t>(uint64_t{Bits()} * n >> 32);
  }

  TROUPE_HOST_DEVICE float Normal() {
    const float radius = std::sqrt(-2 * std::log(static_cast<float>(Uniform())));
    return radius * std::cos(static_cast<float>(2 * std::numbers::pi * Uniform()));
  }

 private:
  TROUPE_HOST_DEVICE void Refill() {
    auto key0 = static_cast<uint32_t>(seed_);
    auto key1 = static_cast<uint32_t>(seed_ >> 32);
    for (int i = 0; i < 4; ++i) block_[i] = counter_[i];
    for (int round = 0; round < 10; ++round) {
      const uint64_t product0 = uint64_t{0xD2511F53} * block_[0];
      const uint64_t product1 = uint64_t{0xCD9E8D57} * block_[2];
      block_[0] = static_cast<uint32_t>(product1 >> 32) ^ block_[1] ^ key0;
      block_[1] = static_cast<uint32_t>(product1);
      block_[2] = static_cast<uint32_t>(product0 >> 32) ^ block_[3] ^ key1;
      block_[3] = static_cast<uint32_t>(product0);
      key0 += 0x9E3779B9;
      key1 += 0xBB67AE85;
    }
    ++counter_[0];
    used_ = 0;
  }

  uint64_t seed_;
  uint32_t counter_[4];
  uint32_t block_[4] = {};
  int used_ = 4;
};

}  // namespace troupe
