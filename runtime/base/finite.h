#pragma once

#include <bit>
#include <cstdint>
#include <span>

namespace troupe {

// Whether no value is NaN or infinite. It has no early exit, so that it vectorises.
inline bool AllFinite(std::span<const float> values) {
  constexpr uint32_t kExponent = 0x7F800000;
  uint32_t bad = 0;
  for (const float value : values) {
    bad |= static_cast<uint32_t>((std::bit_cast<uint32_t>(value) & kExponent) == kExponent);
  }
  return bad == 0;
}

}  // namespace troupe
