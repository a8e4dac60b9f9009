#pragma once

#include <malloc.h>

namespace troupe {

// Has malloc keep up to 64 MiB of a heap's freed memory. gRPC frees its read buffers after every
// message. By default they go back to the kernel, whose new pages then halve a link's speed.
inline void KeepFreedMemory() {
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TOP_PAD, 8 << 20);
}

}  // namespace troupe
