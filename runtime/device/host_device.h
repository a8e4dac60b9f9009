#pragma once

// Marks a function that a ForEach functor calls, so that one source serves the CPU and CUDA.
#ifdef __CUDACC__
#define TROUPE_HOST_DEVICE __host__ __device__
#else
#define TROUPE_HOST_DEVICE
#endif
