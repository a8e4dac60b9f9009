#pragma once

namespace troupe::language {

// From now on, LibTorch's large blocks on the CPU are mapped in huge pages, and go back to the
// system when freed, but for 256 MiB that are kept for reuse. With malloc, activations fragment the
// heap and fault in one small page at a time.
void UseMappedBlocks();

}  // namespace troupe::language
