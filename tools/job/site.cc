#include "tools/job/site.h"

#include <csignal>
#include <utility>

#include "tools/job/stand_ins.h"

namespace troupe {

std::vector<std::string> Site::Command(const Slot& /*slot*/, std::vector<std::string> words) const {
  words.insert(words.begin(), SiblingProgram("troupe"));
  return words;
}

absl::StatusOr<pid_t> Site::Start(const Slot& slot, std::vector<std::string> words,
                                  const std::string& log_path) {
  return Spawn({.argv = Command(slot, std::move(words)), .variables = Variables(slot)}, log_path);
}

void Site::Signal(pid_t handle, int signal) { kill(handle, signal); }

void Site::End(std::set<pid_t> handles) {
  if (arrival_timeout() != absl::ZeroDuration()) return EndStandIns(std::move(handles));
  for (const pid_t pid : handles) KillAndReap(pid);
}

}  // namespace troupe
