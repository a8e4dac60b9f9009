#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace troupe::fused {

// While it lives, this thread treats denormal floats as zero. Many x86 cores take a hundred cycles
// over each; Arm cores take none, so there it does nothing.
class [[maybe_unused]] FlushDenormals {
 public:
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

#ifdef __x86_64__
  FlushDenormals() { _mm_setcsr(saved_ | kFlushResults | kFlushOperands); }
  ~FlushDenormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushResults = 1U << 15;
  static constexpr unsigned kFlushOperands = 1U << 6;

  unsigned saved_ = _mm_getcsr();
#else
  FlushDenormals() = default;
#endif
};

}  // namespace troupe::fused
