#pragma once

#include "absl/time/time.h"

// The signals that ask dispatch_job to stop. They are only counted, so that one which comes between
// two runs, or after the last, is neither lost nor fatal.
namespace troupe {

// One Ctrl-C can arrive twice, directly and through a wrapper.
inline constexpr absl::Duration kSignalEcho = absl::Milliseconds(500);

// SIGINT, SIGTERM and, unless it is ignored as under nohup, SIGHUP.
void CatchInterrupts();
int InterruptCount();
// Whether one came too long after the first to be its echo.
bool WasInterruptedAgain();

// SIGUSR1, by which Slurm warns of the time limit.
void CatchWarning();
bool WasWarned();

}  // namespace troupe
