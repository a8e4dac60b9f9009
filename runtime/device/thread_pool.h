#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace troupe {

// Fork-join over a fixed set of threads. Idle threads sleep after 0.1 ms, because a job's other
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
  struct alignas(64) Helper {
    std::atomic<uint32_t> called = 0;  // The last round that had a task for it.
    std::thread thread;
  };

  void Help(int thread);
  void Drain(int thread);

  // Constant while a round is open or has busy helpers.
  const Task* body_ = nullptr;
  int64_t tasks_ = 0;

  std::atomic<uint32_t> round_ = 0;  // Odd while one is open.
  std::atomic<uint32_t> busy_helpers_ = 0;
  std::atomic<bool> stopping_ = false;
  std::atomic<int64_t> next_task_ = 0;
  std::vector<Helper> helpers_;
};

// The cores that this process may use, given its affinity mask and its cgroup's quota.
int AvailableCores();

}  // namespace troupe
