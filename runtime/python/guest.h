#pragma once

#include <sys/types.h>

#include <atomic>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "runtime/base/pulse.h"
#include "runtime/data/json.h"
#include "runtime/python/launcher.h"
#include "runtime/store/descriptor.h"

namespace troupe {

// A Python process that runs one service of the `troupe` package; its end of the protocol is in
// tools/python/troupe/_channel.py. What it prints goes to this process's standard error. It and its
// process group end with this object, or with this process. Use it from one thread.
class Guest {
 public:
  struct Options {
    std::string service;
    std::string executable = {};            // Empty for $TROUPE_PYTHON, or else python3.
    std::optional<Launcher> launcher = {};  // Gives the folder and the PYTHONPATH.
    Pulse* pulse = nullptr;
    const std::atomic<bool>* cancelled = nullptr;
    std::vector<int> shared = {};  // Descriptors that it inherits, under the same numbers.
    std::map<std::string, std::string> variables = {};
  };

  struct Patience {
    absl::Duration total = absl::InfiniteDuration();
    absl::Duration silence = absl::InfiniteDuration();  // With no heartbeat.
  };

  explicit Guest(Options options) : options_(std::move(options)) {}
  Guest(const Guest&) = delete;
  Guest& operator=(const Guest&) = delete;
  ~Guest() { Stop(); }

  // Starts the process if none runs, and returns the result of its `method`. An error that the
  // service reports is InvalidArgument, Unavailable if it is the network's fault, or Internal if it
  // is the package's own. These leave no process: Unavailable, if it died or fell silent;
  // DeadlineExceeded; and Cancelled.
  absl::StatusOr<Json> Call(std::string_view method, Json arguments, Patience patience);
  // Call in two halves, so that several guests can work at once.
  absl::Status Begin(std::string_view method, Json arguments);
  absl::StatusOr<Json> Finish(Patience patience);

  void set_pulse(Pulse* pulse) { options_.pulse = pulse; }
  bool running() const { return pid_ > 0; }
  void Stop();

 private:
  absl::Status Start();
  absl::StatusOr<std::string> Exchange(Patience patience);
  void SendSome();
  void ShowStack() const;
  absl::Status Lost(const std::optional<Death>& death);

  Options options_;
  pid_t pid_ = -1;
  bool greeted_ = false;
  std::string request_;
  size_t sent_ = 0;
  Descriptor socket_;
  Descriptor lifeline_;  // The guest has the kernel kill its group when this closes.
};

}  // namespace troupe
