#pragma once

// The Highway targets that the kernels are compiled for. Other x86 targets add nothing to float
// arithmetic, and scalable vectors cannot form arrays.
#define TROUPE_SIMD_TARGETS (HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128)
