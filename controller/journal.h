#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "controller/layout.h"

namespace troupe::controller {

// Puts the learners' records in order for the metrics, which follow the current group. The lead
// reports what the group trains. Any member may hold what earlier groups left unreported, since a
// batch can finish on some ranks and not on others.
class Journal {
 public:
  struct Update {
    // Set if the group started from before the last line.
    std::optional<int64_t> rewind_to;
    std::vector<wire::Record> records;
  };

  explicit Journal(int64_t recorded) : recorded_(recorded) {}

  void OpenGroup(const std::vector<Seat>& learners);
  // `learner` must be of the current group.
  Update Hear(const ProcessId& learner, const wire::Report& report);

  // The iteration of the last line.
  int64_t recorded() const { return recorded_; }
  // Learners may forget the records up to this one.
  int64_t acknowledged() const { return following_ ? recorded_ : 0; }
  // Whether a member that has yet to report could add a line up to `iteration`.
  bool Awaits(int64_t iteration) const { return recorded_ < iteration && !unheard_.empty(); }

 private:
  int64_t recorded_;
  bool following_ = false;  // The metrics lead up to this group's start, or to where it is.
  std::set<ProcessId> unheard_;
  std::map<int64_t, wire::Record> early_;  // Beyond a gap.
};

}  // namespace troupe::controller
