#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/job/plan.h"
#include "tools/job/site.h"
#include "tools/slurm/client.h"
#include "tools/slurm/options.h"

namespace troupe::slurm {

// Runs each process as a job step of its own, so that it fails alone.
class Steps final : public Site {
 public:
  using StopTest = std::function<bool(int64_t iteration)>;

  static absl::StatusOr<Steps> Create(const Job& job, const Options& options,
                                      const std::filesystem::path& run, StopTest wants_stop);

  // Waits for every node to show that it can run a step and see the run, and plans the job on the
  // GPUs that they have. It names those that fail or never come, and is Cancelled by a stop.
  absl::StatusOr<Plan> CallRoll();

  // Prepares the job in a step, and so on a node, with the Python of its container.
  absl::Status Prepare();

  std::vector<std::string> Command(const Slot& slot, std::vector<std::string> words) const override;
  std::string Name(const Slot& slot) const override;
  absl::Duration arrival_timeout() const override;
  int64_t ArrivedAs(pid_t handle, std::string_view output) const override;
  bool WantsStop(int64_t iteration) override { return wants_stop_(iteration); }

 private:
  Steps(const Job& job, const Options& options) : job_(job), options_(options) {}

  std::vector<std::string> Srun(const Node& node, const std::string& name,
                                const std::vector<std::string>& step_words) const;
  const Node& NodeOf(const Slot& slot) const;
  std::vector<int> GpusOf(const Slot& slot) const;
  // The fewest GPUs that any node has.
  absl::StatusOr<int> AwaitNodes(std::map<pid_t, const Node*>& awaited, Store& store);

  const Job& job_;
  const Options& options_;
  std::filesystem::path run_;
  StopTest wants_stop_;
  std::vector<Node> nodes_;
  std::vector<std::string> container_flags_;
  Plan plan_;
};

}  // namespace troupe::slurm
