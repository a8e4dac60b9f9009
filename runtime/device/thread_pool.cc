#include "runtime/device/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <ranges>

#include "runtime/base/range.h"

namespace troupe {
namespace {

// Returns the new value. A sleeping thread takes as long to wake as a small task takes to run, so
// it first polls for a moment, and offers its core to any other thread meanwhile.
uint32_t AwaitChange(const std::atomic<uint32_t>& value, uint32_t old) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
  while (value == old && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  value.wait(old);
  return value;
}

}  // namespace

ThreadPool::ThreadPool(int threads) : helpers_(std::max(threads - 1, 0)) {
  for (int thread = 1; thread < threads; ++thread) {
    helpers_[thread - 1].thread = std::thread([this, thread] { Help(thread); });
  }
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  for (Helper& helper : helpers_) {
    ++helper.called;
    helper.called.notify_one();
  }
  for (Helper& helper : helpers_) helper.thread.join();
}

void ThreadPool::Run(int64_t tasks, Task body) {
  if (tasks <= 1 || helpers_.empty()) {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  body_ = &body;
  tasks_ = tasks;
  next_task_ = 0;
  const uint32_t round = ++round_;
  // Always the first ones, so that the others stay asleep through a run of small rounds.
  for (Helper& helper : helpers_ | std::views::take(tasks - 1)) {
    helper.called = round;
    helper.called.notify_one();
  }
  Drain(0);
  // A helper that the scheduler has not woken yet is not waited for: it finds the round closed.
  ++round_;
  for (uint32_t busy = busy_helpers_; busy != 0;) busy = AwaitChange(busy_helpers_, busy);
}

void ThreadPool::Help(int thread) {
  for (uint32_t seen = 0;;) {
    seen = AwaitChange(helpers_[thread - 1].called, seen);
    if (stopping_) return;
    ++busy_helpers_;
    // Either the round is still open, and Run will wait for this thread, or it has nothing to do.
    if (round_ == seen) Drain(thread);
    if (--busy_helpers_ == 0) busy_helpers_.notify_one();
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
