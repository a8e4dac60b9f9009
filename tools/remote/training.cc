#include "tools/remote/training.h"

#include <iostream>

#include "controller/dashboard/link.h"
#include "rollout/envs/environments.h"
#include "runtime/base/status.h"
#include "runtime/config/budget.h"
#include "runtime/rpc/address.h"
#include "runtime/store/run_files.h"
#include "tools/job/interrupts.h"
#include "tools/job/prepare_on_node.h"
#include "tools/job/run_folder.h"
#include "tools/job/supervisor.h"
#include "tools/remote/files.h"
#include "tools/remote/node_site.h"
#include "tools/slurm/step.h"

namespace troupe::remote {
namespace {

constexpr auto kQuick = Store::Durability::kSurvivesKill;

class Training {
 public:
  Training(const Node& lead, const JobFile& job, Crew& crew,
           const std::function<bool()>& wants_stop)
      : lead_(lead), store_(*lead.store), job_(job), crew_(crew), wants_stop_(wants_stop) {}

  absl::Status Run() {
    while (true) {
      const absl::StatusOr<RunSummary> summary = Attempt();
      if (store_.Exists(run_files::kSummary)) return absl::OkStatus();
      const bool stopped =
          summary.ok() ? summary->status == "stopped" : absl::IsCancelled(summary.status());
      if (!wants_stop_()) {
        if (InterruptCount() > 0) return Evict();
        if (stopped && paused_) continue;
      }
      if (summary.ok()) return PublishSummary(store_, *summary);
      return stopped ? EndTraining(store_, absl::OkStatus()) : summary.status();
    }
  }

 private:
  absl::StatusOr<RunSummary> Attempt() {
    paused_ = false;
    TROUPE_ASSIGN_OR_RETURN(Job job, ReopenRun(lead_.folder, {}));
    TROUPE_RETURN_IF_ERROR(store_.Write(run_files::kMayRetry, "", kQuick));
    TROUPE_RETURN_IF_ERROR(PlaceDashboard());
    RunStatus status;
    if (job.origin) {
      status.iteration = job.origin->iteration();
      status.env_steps = job.origin->manifest.env_steps;
    }
    job.origin.reset();
    std::cerr << "Job " << job_.id << " on " << job_.plan.nodes
              << (job_.plan.nodes == 1 ? " node" : " nodes") << ", from iteration "
              << status.iteration << "\n";
    if (!std::exchange(prepared_, true)) TROUPE_RETURN_IF_ERROR(Prepare(job.config));
    NodeSite site(lead_, job_, job.config, crew_, [this] {
      PassOnScale();
      return wants_stop_();
    });
    TROUPE_RETURN_IF_ERROR(site.CallRoll(status));
    absl::StatusOr<RunSummary> summary = Supervise(job.config, lead_.folder, site);
    paused_ = site.has_paused();
    return summary;
  }

  // A controller keeps the token and the port that it finds.
  absl::Status PlaceDashboard() {
    TROUPE_RETURN_IF_ERROR(store_.Write(dashboard::kTokenFile, DashboardToken(lead_.key), kQuick));
    if (job_.dashboard_port == 0) return absl::OkStatus();
    return dashboard::WriteLink(store_, {JoinAddress(kLoopback, job_.dashboard_port), NodeName()});
  }

  // The plan asks the same of every node, so the lead has what any process needs.
  absl::Status Prepare(const Config& config) {
    if (!IsPythonEnvironment(config) && !TrainsLanguageModel(config)) return absl::OkStatus();
    const Command command = {
        .argv = {SiblingProgram("troupe"), std::string(slurm::kPrepareVerb), lead_.folder},
        .variables = GpuVariables(job_, PreparingSlot(config))};
    return PrepareOnNode(
        config, lead_.folder,
        {.command = command, .node = "0", .arrival_timeout = {}, .wants_stop = wants_stop_});
  }

  void PassOnScale() {
    for (const std::string_view file : {run_files::kPolicyReplicas, run_files::kRolloutReplicas}) {
      const absl::StatusOr<std::string> count =
          store_.Read(absl::StrCat(kRequests, "/", job_.id, file.substr(run_files::kJob.size())));
      if (count.ok() && store_.Read(file).value_or("") != *count)
        store_.Write(file, *count, kQuick).IgnoreError();
    }
  }

  absl::Status Evict() {
    RunStatus status = ReadStatus(store_).value_or(RunStatus());
    MarkEnded("starting", status);
    status.waiting_for = {"node 0"};
    status.waiting_reason = "evicted";
    store_.Write(run_files::kStatus, ToJson(status), kQuick).IgnoreError();
    return absl::CancelledError();
  }

  const Node& lead_;
  Store& store_;
  const JobFile& job_;
  Crew& crew_;
  const std::function<bool()>& wants_stop_;
  bool prepared_ = false;
  bool paused_ = false;
};

}  // namespace

absl::Status Train(const Node& lead, const JobFile& job, Crew& crew,
                   const std::function<bool()>& wants_stop) {
  return Training(lead, job, crew, wants_stop).Run();
}

absl::Status EndTraining(Store& store, const absl::Status& error) {
  for (const std::string_view file :
       {run_files::kMayRetry, run_files::kDraftSummary, run_files::kStatus}) {
    TROUPE_RETURN_IF_ERROR(store.Remove(file));
  }
  RunSummary summary;
  summary.status = error.ok() ? "stopped" : "failed";
  summary.error = error.message();
  return EndJob(store, summary);
}

}  // namespace troupe::remote
