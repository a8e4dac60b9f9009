#pragma once

#include <cstdint>

// How much of a language model's work is done at once. The estimate of a job's memory uses these
// too.
namespace troupe::language {

// Logits are computed this many at a time: 64 MiB on the CPU, and 256 MiB on a GPU.
inline constexpr int64_t kCpuChunk = 1 << 24;
inline constexpr int64_t kGpuChunk = 1 << 26;
// The backward pass finds this many chunks kept, and computes the others again.
inline constexpr int64_t kKeptChunks = 4;

inline constexpr int64_t kPrefillTokens = 4096;  // At once, unless one prompt has more.

}  // namespace troupe::language
