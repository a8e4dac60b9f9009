#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "runtime/device/math.h"

// Like math.h, these vectorise, and give the same bits on a CPU and a GPU.
namespace troupe {

// Within two units in the last place. Beyond +-87 it stays at the value there.
TROUPE_HOST_DEVICE inline float Exp(float power) {
  constexpr float kRounder = 0x1.8p23;  // Adding it leaves a whole number in the low bits.
  const float bounded = Clamp(power, -87, 87);
  const float shifted = bounded * std::numbers::log2e_v<float> + kRounder;
  const float doublings = shifted - kRounder;
  // Log 2 in two parts, of which the first has exact products.
  const float x = bounded - doublings * 0x1.62e4p-1F - doublings * 0x1.7f7d1cp-20F;
  const float tail = 1 / 24.0F + x * (1 / 120.0F + x * (1 / 720.0F + x * (1 / 5040.0F)));
  const float near_one = 1 + (x + x * x * (0.5F + x * (1 / 6.0F + x * tail)));
  return near_one * std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127) << 23);
}

// Within three units in the last place, for a positive number that is neither denormal nor
// infinite.
TROUPE_HOST_DEVICE inline float Log(float value) {
  constexpr int32_t kRootOfHalf = 0x3F3504F3;
  const auto bits = std::bit_cast<int32_t>(value);
  const int32_t doublings = (bits - kRootOfHalf) >> 23;
  const auto near_one = std::bit_cast<float>(bits - doublings * (1 << 23));
  const float x = (near_one - 1) / (near_one + 1);
  const float square = x * x;
  const float tail = 2 / 3.0F + square * (2 / 5.0F + square * (2 / 7.0F + square * (2 / 9.0F)));
  return static_cast<float>(doublings) * std::numbers::ln2_v<float> + (2 * x + x * square * tail);
}

// The hyperbolic tangent, within a unit in the last place of 1, and its derivative.
struct Squash {
  TROUPE_HOST_DEVICE explicit Squash(float x) {
    // Any further, and the slope's products would be denormal, which is slow.
    const float small = Exp(-2 * Clamp(std::abs(x), 0, 20));
    const float inverse = 1 / (1 + small);
    const float size = (1 - small) * inverse;
    value = x < 0 ? -size : size;
    slope = 4 * small * inverse * inverse;
  }

  float value;
  float slope;
};

}  // namespace troupe
