#pragma once

#include <cstdio>
#include <cstdlib>
#include <iostream>

#include "absl/status/status.h"

namespace troupe {

inline constexpr int kExitFailed = 1;
inline constexpr int kExitBadInput = 2;

// Shows an error and returns the exit status for it. InvalidArgument means bad flags or config.
inline int ReportOutcome(const absl::Status& status) {
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << "error: " << status.message() << "\n";
  return absl::IsInvalidArgument(status) ? kExitBadInput : kExitFailed;
}

// Runs no destructor, since one could wait for a thread that is stuck or a peer that is frozen.
[[noreturn]] inline void ExitProcess(const absl::Status& status) {
  const int code = ReportOutcome(status);
  std::fflush(nullptr);
  std::_Exit(code);
}

}  // namespace troupe
