#pragma once

#include <cstdint>

namespace troupe {

// The largest fragment, or set of an MLP's weights, that one message carries.
inline constexpr int64_t kMaxDataMessageBytes = 1 << 30;
// The same for a language model's weights, which follow their message.
inline constexpr int64_t kMaxBulkBytes = int64_t{1} << 42;

// Of one role. config.proto states the same bound.
inline constexpr int kMaxReplicas = 4096;

}  // namespace troupe
