#include "controller/journal.h"

#include <utility>

namespace troupe::controller {

void Journal::OpenGroup(const std::vector<Seat>& learners) {
  following_ = false;
  early_.clear();
  unheard_.clear();
  for (const Seat& seat : learners) unheard_.insert(seat.id);
}

Journal::Update Journal::Hear(const ProcessId& learner, const wire::Report& report) {
  Update update;
  if (report.has_group_start()) {
    const int64_t start = report.group_start().version();
    if (!std::exchange(following_, true) && start < recorded_) update.rewind_to = recorded_ = start;
    unheard_.erase(learner);
  }
  for (const wire::Record& record : report.records()) {
    if (record.iteration() > recorded_) early_.try_emplace(record.iteration(), record);
  }
  while (!early_.empty() && !Awaits(early_.begin()->first - 1)) {
    recorded_ = early_.begin()->first;
    update.records.push_back(std::move(early_.extract(early_.begin()).mapped()));
  }
  return update;
}

}  // namespace troupe::controller
