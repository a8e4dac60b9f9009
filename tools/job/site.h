#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "runtime/process/child.h"
#include "runtime/protocol/messages.h"

namespace troupe {

// Where a job's processes run. Left as it is, that is this host.
class Site {
 public:
  virtual ~Site() = default;

  // The command that runs `troupe WORDS...` as this process. It must end with that process, and
  // killing it must kill that process.
  virtual std::vector<std::string> Command(const Slot& slot, std::vector<std::string> words) const;
  // Set for that command, over this process's.
  virtual std::map<std::string, std::string> Variables(const Slot& /*slot*/) const { return {}; }
  virtual std::string Name(const Slot& slot) const { return slot.Name(); }

  // Left as they are, these run that command as a child. A site that starts a process in some other
  // way gives it a handle that no child can have.
  virtual absl::StatusOr<pid_t> Start(const Slot& slot, std::vector<std::string> words,
                                      const std::string& log_path);
  virtual void Signal(pid_t handle, int signal);
  virtual std::optional<Death> NextDeath() { return Reap(); }
  virtual void End(std::set<pid_t> handles);

  // A replica waits for hosts that are away, and their loss spends none of its restarts.
  virtual bool HasHost(const Slot& /*slot*/) const { return true; }
  virtual bool WentWithHost(pid_t /*handle*/) const { return false; }

  // For a handle that only stands in for the process: how long the process may take to begin, and
  // its id, which its output may tell, or 0 while it has not begun.
  virtual absl::Duration arrival_timeout() const { return absl::ZeroDuration(); }
  virtual int64_t ArrivedAs(pid_t /*handle*/, std::string_view /*output*/) const { return 0; }

  // Asked many times a second. `iteration` is the job's, or 0 while that is not known.
  virtual bool WantsStop(int64_t /*iteration*/) { return false; }
};

}  // namespace troupe
