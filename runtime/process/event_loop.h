#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "absl/time/time.h"

namespace troupe {

// The time on a clock that never jumps. Only differences mean anything.
absl::Time SteadyNow();

// Runs callbacks, one at a time, on the thread that calls Run.
class EventLoop {
 public:
  EventLoop();
  ~EventLoop();

  // Any thread may call these two.
  void Post(std::function<void()> callback);
  void Stop();

  void Every(absl::Duration period, std::function<void()> callback);
  void OnSignals(const std::vector<int>& signals, std::function<void(int)> callback);
  void Run();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// A thread that runs blocking jobs in order, so that the event loop stays free.
class Worker {
 public:
  Worker();
  ~Worker();  // Finishes the jobs that it has.

  void Post(std::function<void()> job);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace troupe
