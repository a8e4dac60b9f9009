// dispatch_job: turns a config and flags into a plan, and hands the plan to a target.

#include <csignal>
#include <iostream>

#include "absl/strings/str_join.h"
#include "rollout/envs/environments.h"
#include "runtime/base/status.h"
#include "runtime/config/budget.h"
#include "runtime/device/gpu.h"
#include "runtime/process/exit.h"
#include "tools/dispatch/targets.h"
#include "tools/job/display.h"
#include "tools/job/python_environment.h"
#include "tools/slurm/client.h"
#include "tools/slurm/script.h"

namespace troupe {
namespace {

absl::StatusOr<Plan> PlanFor(const Flags& flags, const Job& job) {
  if (flags.target == Target::kSlurm) return slurm::PlanRequest(job, flags.slurm);
  // A job asks each node what it has. A dry run starts no step, and takes them to be like this one.
  return slurm::PlanAllocation(job, flags.slurm,
                               slurm::NumberInEnvironment("SLURM_JOB_NUM_NODES", 1),
                               slurm::NumberInEnvironment("SLURM_GPUS_ON_NODE"));
}

absl::Status DryRun(const Flags& flags, std::span<const Request> requests,
                    const std::optional<LocalPlan>& local) {
  const Job& job = requests[0].job;
  TROUPE_ASSIGN_OR_RETURN(const Plan plan, local ? local->plan : PlanFor(flags, job));
  std::string text = PlanAsTable(plan);
  if (job.launcher && !job.launcher->script.empty()) {
    absl::StrAppend(&text, "\nLauncher: ", ShellQuote(job.launcher->script));
    for (const std::string& word : job.launcher->arguments)
      absl::StrAppend(&text, " ", ShellQuote(word));
    text += "\n";
  }
  if (!flags.seeds.empty()) {
    absl::StrAppend(&text, "\nOne such run for each seed: ", absl::StrJoin(flags.seeds, ", "),
                    "\n");
  }
  if (flags.target == Target::kSlurm) {
    TROUPE_ASSIGN_OR_RETURN(
        const slurm::Script script,
        slurm::MakeScript(job, plan, flags.slurm, requests[0].Title(), LikelyFolder(requests[0])));
    absl::StrAppend(&text, "\n", script.text);
  }
  if (!job.objection.ok()) {
    std::cerr << "warning: this job can be planned, but not started: " << job.objection.message()
              << "\n";
  }
  std::cout << (flags.json ? PlanAsJson(plan) : text);
  return absl::OkStatus();
}

absl::Status Dispatch(const Flags& flags) {
  if (flags.submitted_run) return RunSubmitted(flags);
  if (flags.target == Target::kAllocation &&
      slurm::NumberInEnvironment("SLURM_STEP_NUM_TASKS") > 1) {
    return absl::InvalidArgumentError(
        "dispatch_job starts its own steps, and every task of this srun would start the whole job; "
        "run it once, without srun");
  }
  TROUPE_ASSIGN_OR_RETURN(std::vector<Request> requests, ReadRequests(flags));
  if (const Job& job = requests[0].job;
      !flags.launcher.empty() && job.launcher && AsksForHelp(*job.launcher)) {
    if (flags.job.config_path && IsPythonEnvironment(job.config))
      return ShowHelp(*job.launcher, job.config.python().executable(), "env");
    // With no config, the launcher may be for either kind of job.
    const bool steps_envs = flags.job.config_path && !TrainsLanguageModel(job.config);
    return ShowHelp(*job.launcher, steps_envs ? "python3" : job.config.python().executable());
  }
  // A cluster's job is planned on a host that need not be able to run it.
  if (!flags.dry_run || flags.target == Target::kLocal)
    TROUPE_RETURN_IF_ERROR(requests[0].job.objection);
  std::optional<LocalPlan> local;
  if (flags.target == Target::kLocal) {
    TROUPE_ASSIGN_OR_RETURN(local, PlaceLocally(requests[0].job.source, CountGpus()));
  }
  // With a container, the job's Python is in the image, so the job is prepared there. So is a
  // Python environment on any cluster, since a simulator may need a node's GPU.
  const Job& job = requests[0].job;
  const bool has_python = local || !flags.slurm.container;
  const bool prepares = !flags.dry_run && has_python && (local || !IsPythonEnvironment(job.config));
  if (!prepares) TROUPE_RETURN_IF_ERROR(CheckEnvironmentName(job, has_python, local.has_value()));
  if (flags.dry_run) return DryRun(flags, requests, local);
  if (prepares) TROUPE_RETURN_IF_ERROR(PrepareRequests(requests));
  return flags.target == Target::kSlurm ? SubmitToSlurm(flags, requests)
                                        : RunInTurn(flags, requests, local);
}

}  // namespace
}  // namespace troupe

int main(int argc, char** argv) {
  const std::variant<troupe::Flags, int> flags = troupe::ParseFlags(argc, argv);
  if (const int* status = std::get_if<int>(&flags)) return *status;
  // A write that fails must not orphan the job.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  const absl::Status outcome = troupe::Dispatch(std::get<troupe::Flags>(flags));
  // A job that was requeued has said so, and is not done.
  return absl::IsCancelled(outcome) ? troupe::kExitFailed : troupe::ReportOutcome(outcome);
}
