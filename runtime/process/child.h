#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace troupe {

// Starts `argv` with its output appended to `log_path`. The child is in a process group of its own,
// so that Ctrl-C reaches only its parent, and gets SIGTERM if the calling thread dies.
absl::StatusOr<pid_t> Spawn(const std::vector<std::string>& argv, const std::string& log_path);

struct Death {
  pid_t pid;
  bool clean;
  std::string how;  // Such as "was killed by SIGSEGV".
};

// A child that has ended, without waiting for one.
std::optional<Death> Reap();

// Kills a child, stopped or not, and waits for it.
void KillAndReap(pid_t pid);

// Goes on in a new process that has left the terminal, with its output appended to `log_path`.
// Returns whether the caller is that process. No other thread may be running.
absl::StatusOr<bool> Detach(const std::string& log_path);

// The path of a program that is installed beside this one.
std::string SiblingProgram(const std::string& name);

}  // namespace troupe
