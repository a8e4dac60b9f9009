#include "tools/job/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "runtime/process/event_loop.h"
#include "tools/job/display.h"

namespace troupe {
namespace {

constexpr std::string_view kEraseLine = "\r\033[K";

bool CanRedraw() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

// A line that wraps could not be erased.
std::string_view FitToTerminal(std::string_view line) {
  winsize size{};
  ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  return size.ws_col > 0 ? line.substr(0, size.ws_col - 1) : line;
}

}  // namespace

Console::Console(JobKind kind)
    : kind_(kind), terminal_(CanRedraw()), next_line_(SteadyNow() + pause_) {}

void Console::Say(std::string_view text) {
  std::cerr << absl::StrCat(terminal_ ? kEraseLine : "", text, "\n");
  if (terminal_) printed_.clear();
}

void Console::Show(const RunStatus& status) {
  // A restarted controller counts from zero.
  if (status.notice_count < notices_seen_) notices_seen_ = 0;
  const int64_t kept = std::ssize(status.notices);
  for (int64_t i = std::max<int64_t>(0, kept - (status.notice_count - notices_seen_)); i < kept;
       ++i) {
    Say(status.notices[i]);
  }
  notices_seen_ = status.notice_count;

  line_ = ProgressLine(status, kind_);
  if (line_ == printed_) return;
  if (terminal_) {
    std::cerr << absl::StrCat(kEraseLine, FitToTerminal(line_));
    printed_ = line_;
  } else if (SteadyNow() >= next_line_) {
    Say(printed_ = line_);
    next_line_ = SteadyNow() + pause_;
    pause_ = std::min(pause_ * 1.5, absl::Seconds(30));
  }
}

void Console::Finish() {
  if (!line_.empty() && (terminal_ || line_ != printed_)) Say(line_);
}

}  // namespace troupe
