#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/base/pulse.h"
#include "runtime/base/range.h"
#include "runtime/device/host_device.h"
#include "runtime/device/thread_pool.h"

namespace troupe {

// Where per-sample maths runs. The default is the calling thread alone.
struct Device {
  ThreadPool* pool = nullptr;
  Pulse* pulse = nullptr;

  // Shows progress, in work that takes much longer than one step.
  void Beat() const {
    if (pulse != nullptr) pulse->Beat();
  }
  int threads() const { return pool == nullptr ? 1 : pool->threads(); }
};

// Calls functor(i) for each i in [0, n). The calls must be independent of each other.
template <typename Functor>
void ForEach(Device device, int64_t n, const Functor& functor) {
  // Below this many elements, waking a thread costs more than it saves.
  constexpr int64_t kGrain = 16384;
  const auto loop = [&functor](Range range) {
    const Functor local = functor;  // A copy cannot alias the buffers, so the loop vectorises.
#pragma GCC ivdep
    for (int64_t i = range.begin; i < range.end; ++i) local(i);
  };
  const int64_t tasks = std::min<int64_t>(device.threads(), n / kGrain);
  if (tasks <= 1) return loop({0, n});
  device.pool->Run(tasks, [&](int64_t task, int) { loop(Share(n, tasks, task)); });
}

// The sum of functor(i) over [0, n), in an order that depends on n alone.
template <typename Functor>
double Reduce(Device /*device*/, int64_t n, const Functor& functor) {
  constexpr int64_t kLanes = 8;
  double lanes[kLanes] = {};
  int64_t i = 0;
  for (; i + kLanes <= n; i += kLanes) {
    for (int64_t lane = 0; lane < kLanes; ++lane) lanes[lane] += functor(i + lane);
  }
  double sum = 0;
  for (; i < n; ++i) sum += functor(i);
  for (const double lane : lanes) sum += lane;
  return sum;
}

}  // namespace troupe
