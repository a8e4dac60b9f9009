#pragma once

#include <malloc.h>

#include <cstdlib>

namespace troupe {

// Has malloc keep up to 64 MiB of each arena's freed memory. gRPC frees its read buffers after
// every message. By default they go back to the kernel, whose new pages then halve a link's speed.
inline void KeepFreedMemory() {
  for (const char* users_own :
       {"GLIBC_TUNABLES", "MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_", "MALLOC_TOP_PAD_"}) {
    if (std::getenv(users_own) != nullptr) return;
  }
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TOP_PAD, 8 << 20);
}

}  // namespace troupe
