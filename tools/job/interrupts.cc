#include "tools/job/interrupts.h"

#include <atomic>
#include <chrono>
#include <csignal>

namespace troupe {
namespace {

std::atomic<int> interrupts = 0;
std::atomic<std::chrono::steady_clock::time_point> first_interrupt;
std::atomic<bool> interrupted_again = false;
std::atomic<bool> warned = false;

void Count(int /*signal*/) {
  const auto now = std::chrono::steady_clock::now();
  if (interrupts == 0) first_interrupt = now;
  if (absl::FromChrono(now - first_interrupt.load()) > kSignalEcho) interrupted_again = true;
  ++interrupts;
}

}  // namespace

void CatchInterrupts() {
  std::signal(SIGINT, Count);
  std::signal(SIGTERM, Count);
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) std::signal(SIGHUP, Count);
}

int InterruptCount() { return interrupts; }

bool WasInterruptedAgain() { return interrupted_again; }

void CatchWarning() {
  std::signal(SIGUSR1, [](int) { warned = true; });
}

bool WasWarned() { return warned; }

}  // namespace troupe
