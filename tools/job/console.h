#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "proto/options.pb.h"
#include "runtime/store/run_status.h"

namespace troupe {

// Shows a running job on stderr: one line that is redrawn on a terminal, and ever rarer lines
// elsewhere.
class Console {
 public:
  explicit Console(JobKind kind);

  void Say(std::string_view text);
  void Show(const RunStatus& status);

  // Leaves the last progress line standing.
  void Finish();

 private:
  const JobKind kind_;
  const bool terminal_;
  std::string line_;
  std::string printed_;
  int64_t notices_seen_ = 0;
  absl::Duration pause_ = absl::Milliseconds(500);
  absl::Time next_line_;
};

}  // namespace troupe
