#pragma once

#include <functional>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "runtime/protocol/timing.h"
#include "runtime/store/run_status.h"
#include "tools/job/site.h"
#include "tools/remote/crew.h"
#include "tools/remote/job_file.h"
#include "tools/remote/node.h"

namespace troupe::remote {

// Runs the lead's processes as its children, and the others through their nodes. It serves for one
// call of Supervise.
class NodeSite final : public Site {
 public:
  NodeSite(const Node& lead, const JobFile& job, const Config& config, Crew& crew,
           std::function<bool()> wants_stop);

  // Waits for every node to be ready, and says in `status` for which it waits. It names those that
  // fail or never come, and is Cancelled by a stop.
  absl::Status CallRoll(RunStatus status);

  // Whether it stopped the job for the lack of a node, and so to go on after another roll call.
  bool has_paused() const { return paused_; }

  std::map<std::string, std::string> Variables(const Slot& slot) const override;
  std::string Name(const Slot& slot) const override;
  absl::StatusOr<pid_t> Start(const Slot& slot, std::vector<std::string> words,
                              const std::string& log_path) override;
  void Signal(pid_t handle, int signal) override;
  std::optional<Death> NextDeath() override;
  void End(std::set<pid_t> handles) override;
  bool HasHost(const Slot& slot) const override;
  bool WentWithHost(pid_t handle) const override { return handle == went_with_node_; }
  absl::Duration arrival_timeout() const override;
  int64_t ArrivedAs(pid_t handle, std::string_view output) const override;
  bool WantsStop(int64_t iteration) override;

 private:
  int NodeOf(const Slot& slot) const;
  absl::Status FindOwnAddress();
  bool HasWholeReplica(wire::Role role) const;

  const Node& lead_;
  const JobFile& job_;
  const Timing timing_;
  Crew& crew_;
  const std::function<bool()> wants_stop_;
  std::string address_;
  pid_t went_with_node_ = 0;  // If the latest death was such a one.
  absl::Time could_advance_at_ = absl::InfiniteFuture();
  bool paused_ = false;
};

}  // namespace troupe::remote
