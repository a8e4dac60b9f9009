#include "runtime/device/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <fstream>

#include "runtime/base/range.h"

namespace troupe {

ThreadPool::ThreadPool(int threads) {
  for (int thread = 1; thread < threads; ++thread) {
    helpers_.emplace_back([this, thread] { Help(thread); });
  }
}

ThreadPool::~ThreadPool() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  opened_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::Run(int64_t tasks, Task body) {
  if (tasks <= 1 || helpers_.empty()) {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  {
    const std::scoped_lock lock(mutex_);
    body_ = &body;
    tasks_ = tasks;
    next_task_ = 0;
    ++generation_;
  }
  opened_.notify_all();
  Drain(0);
  // A helper that the scheduler has not woken yet is not waited for: it finds the round closed.
  std::unique_lock lock(mutex_);
  emptied_.wait(lock, [this] { return busy_helpers_ == 0; });
  body_ = nullptr;
}

void ThreadPool::Help(int thread) {
  int64_t seen = 0;
  std::unique_lock lock(mutex_);
  while (true) {
    opened_.wait(lock, [&] { return stopping_ || (body_ != nullptr && generation_ != seen); });
    if (stopping_) return;
    seen = generation_;
    ++busy_helpers_;
    lock.unlock();
    Drain(thread);
    lock.lock();
    if (--busy_helpers_ == 0) emptied_.notify_one();
  }
}

void ThreadPool::Drain(int thread) {
  for (int64_t task = next_task_++; task < tasks_; task = next_task_++) (*body_)(task, thread);
}

int AvailableCores() {
  cpu_set_t mask;
  int64_t cores = sched_getaffinity(0, sizeof(mask), &mask) == 0
                      ? CPU_COUNT(&mask)
                      : static_cast<int>(std::thread::hardware_concurrency());
  // With no quota the file starts with "max", which does not parse.
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    cores = std::min(cores, CeilDiv(quota, period));
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

}  // namespace troupe
