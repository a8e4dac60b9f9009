#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace troupe {

// Fork-join over a fixed set of threads. Idle threads sleep and never spin, because a job's other
// processes want the same cores.
class ThreadPool {
 public:
  using Task = absl::FunctionRef<void(int64_t task, int thread)>;

  // The caller of Run counts as one of `threads`.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(helpers_.size()) + 1; }

  // Calls `body` for each task in [0, tasks), in no fixed order, and returns when all are done.
  // `thread` is below threads() and names scratch space. One Run at a time; it does not allocate.
  void Run(int64_t tasks, Task body);

 private:
  void Help(int thread);
  void Drain(int thread);

  std::mutex mutex_;
  std::condition_variable opened_;
  std::condition_variable emptied_;
  // Guarded by mutex_, and constant while busy_helpers_ is above zero.
  const Task* body_ = nullptr;
  int64_t tasks_ = 0;
  int64_t generation_ = 0;
  // Guarded by mutex_.
  int busy_helpers_ = 0;
  bool stopping_ = false;

  std::atomic<int64_t> next_task_ = 0;
  std::vector<std::thread> helpers_;
};

// The cores that this process may use, given its affinity mask and its cgroup's quota.
int AvailableCores();

}  // namespace troupe
