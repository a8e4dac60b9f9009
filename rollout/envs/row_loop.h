#pragma once

#include <algorithm>
#include <cstdint>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "runtime/base/stopwatch.h"
#include "runtime/device/device.h"

namespace troupe {

// A loop on the host over rows whose cost is not known beforehand. It uses the device's threads
// when its last run was long enough to pay for waking them.
class RowLoop {
 public:
  // `thread` is below device.threads(), and names scratch space.
  using Body = absl::FunctionRef<absl::Status(int64_t row, int thread)>;

  // Returns the error of the first row that has one. Later rows may then have been left out.
  absl::Status Run(Device device, int64_t rows, Body body) {
    constexpr double kWorthSharingSeconds = 200e-6;
    // Several for each thread, since some rows take longer than others.
    constexpr int64_t kTasksPerThread = 4;
    const bool shared = !device.plain && device.threads() > 1 && seconds_ > kWorthSharingSeconds;
    const int64_t tasks = shared ? std::min(rows, kTasksPerThread * device.threads()) : 1;
    std::mutex mutex;
    absl::Status error;
    int64_t failed_row = rows;
    const auto run = [&](int64_t task, int thread) {
      const Stopwatch stopwatch;
      const Range part = Share(rows, tasks, task);
      for (int64_t row = part.begin; row < part.end; ++row) {
        absl::Status status = body(row, thread);
        if (status.ok()) continue;
        const std::lock_guard lock(mutex);
        if (row < failed_row) error = std::move(status);
        failed_row = std::min(failed_row, row);
        return;
      }
      if (task == 0) seconds_ = stopwatch.Seconds() * static_cast<double>(tasks);
    };
    tasks > 1 ? device.pool->Run(tasks, run) : run(0, 0);
    return error;
  }

 private:
  double seconds_ = 1;
};

}  // namespace troupe
