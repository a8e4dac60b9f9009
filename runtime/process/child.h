#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace troupe {

struct Command {
  std::vector<std::string> argv;  // A program with no slash is looked for on PATH.
  std::string folder = {};        // To run in; empty for this process's.
  std::map<std::string, std::string> variables = {};  // Over this process's.
};

// Starts `command` with its output appended to `log_path`. The child is in a process group of its
// own, so that Ctrl-C reaches only its parent, and gets SIGTERM if the calling thread dies.
absl::StatusOr<pid_t> Spawn(const Command& command, const std::string& log_path);

struct Death {
  pid_t pid;
  bool clean;
  std::string how;                      // Such as "was killed by SIGSEGV".
  std::optional<int> exit_status = {};  // None if a signal ended it.
};

// A child that has ended, without waiting for one.
std::optional<Death> Reap();

// How `child` ended, if it has, without waiting for it.
std::optional<Death> ReapChild(pid_t child);

// Starts `command` in a process group of its own, with its output on this process's standard error
// and with `shared` open. No signal tells it that the caller has died: it must watch one of those.
absl::StatusOr<pid_t> SpawnSharing(const Command& command, const std::vector<int>& shared);

// Runs `command` with this process's output. A program that is missing is NotFound, and one that
// takes too long is killed and DeadlineExceeded.
absl::StatusOr<Death> RunToEnd(const Command& command, absl::Duration timeout);

// The same, but keeps the output.
struct Captured : Death {
  std::string out;
  std::string err;
};
absl::StatusOr<Captured> Capture(const std::vector<std::string>& argv, absl::Duration timeout);

// Kills a child, stopped or not, and waits for it.
void KillAndReap(pid_t pid);

// Goes on in a new process that has left the terminal, with its output appended to `log_path`.
// Returns whether the caller is that process. No other thread may be running.
absl::StatusOr<bool> Detach(const std::string& log_path);

// The path of a program that is installed beside this one.
std::string SiblingProgram(const std::string& name);

}  // namespace troupe
