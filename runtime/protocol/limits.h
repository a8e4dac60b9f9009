#pragma once

#include <cstdint>

namespace troupe {

// The largest fragment, or set of weights, that one message carries.
inline constexpr int64_t kMaxDataMessageBytes = 1 << 30;

// Of one role. config.proto states the same bound.
inline constexpr int kMaxReplicas = 4096;

}  // namespace troupe
