// troupe cancel and scale.

#include <algorithm>
#include <iostream>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "runtime/config/config.h"
#include "runtime/protocol/timing.h"
#include "runtime/store/run_files.h"
#include "tools/job/run_folder.h"
#include "tools/troupe/findings.h"
#include "tools/troupe/verbs.h"
#include "tools/troupe/watch.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// For the job's processes to let go of a run that has been withdrawn.
constexpr absl::Duration kReleaseTimeout = absl::Seconds(2);

absl::Status NotRunning(const fs::path& run, const Store& store) {
  return absl::FailedPreconditionError(absl::StrCat("no job is running in ", run.string(),
                                                    "; its state is ",
                                                    ExamineRun(run, store).status.state));
}

// For a run that no process has taken up.
absl::Status EndWaitingRun(Store& store) {
  TROUPE_RETURN_IF_ERROR(store.Remove(run_files::kMayRetry));
  TROUPE_RETURN_IF_ERROR(store.Remove(run_files::kDraftSummary));
  RunSummary summary;
  summary.status = "stopped";
  return EndJob(store, summary);
}

absl::Status AwaitStop(const fs::path& run, Store& store, Watch& watch) {
  TROUPE_ASSIGN_OR_RETURN(const LoadedConfig loaded,
                          LoadConfigFile(store.Describe(run_files::kConfig)));
  const absl::Time deadline = absl::Now() + 2 * Timing(loaded.config.faults()).stop_timeout();
  // Unless the job has just been requeued, its supervisor ends it in good order.
  const auto queued = [&] {
    return !IsRunning(run) && watch.standing() && watch.standing()->waits();
  };
  while (watch.IsAlive() && !queued() && absl::Now() < deadline) absl::SleepFor(kTickPeriod);
  if (!watch.IsAlive()) return absl::OkStatus();
  const bool waits = queued();
  if (const auto& standing = watch.standing(); standing && standing->record.submitted) {
    TROUPE_RETURN_IF_ERROR(slurm::Cancel(standing->record.job()));
  }
  if (waits) return store.Exists(run_files::kSummary) ? absl::OkStatus() : EndWaitingRun(store);
  return absl::DeadlineExceededError(
      "the job was asked to stop, but still runs; see troupe status");
}

// How many replicas of the role have a GPU to go to; 0 for one on CPUs.
int SeatsOf(const Plan& plan, wire::Role role) {
  return static_cast<int>(std::ranges::count_if(plan.replicas, [&](const Plan::Replica& replica) {
    return replica.slot.role == role && !replica.gpus.empty();
  }));
}

}  // namespace

absl::Status Cancel(const fs::path& run) {
  const std::unique_ptr<Store> store = OpenFolderStore(run);
  if (store->Exists(remote::kJobFile)) {
    TROUPE_RETURN_IF_ERROR(remote::Withdraw(run));
    // So that the run can be resumed as soon as this returns.
    const absl::Time deadline = SteadyNow() + kReleaseTimeout;
    while (IsRunning(run) && SteadyNow() < deadline) absl::SleepFor(kTickPeriod);
    return ShowStatus(run, /*json=*/false);
  }
  const auto request = [&](std::string_view file) {
    // A failure that is being reported must not be replaced.
    if (store->Exists(file) || store->Exists(run_files::kSummary)) return absl::OkStatus();
    return store->Write(file, "", Store::Durability::kSurvivesKill);
  };
  // Even if Slurm does not answer now, the job will find this when it starts.
  const bool on_slurm = slurm::ReadRecord(*store).has_value();
  if (on_slurm) {
    TROUPE_RETURN_IF_ERROR(request(slurm::kCancelled));
    if (!IsRunning(run)) TROUPE_RETURN_IF_ERROR(slurm::FindStanding(run).status());
  }
  Watch watch(run);
  if (ClaimQueued(run)) {
    TROUPE_RETURN_IF_ERROR(EndWaitingRun(*store));
  } else if (watch.IsAlive()) {
    if (!on_slurm || store->Exists(run_files::kCredentials))
      TROUPE_RETURN_IF_ERROR(request(run_files::kStop));
    TROUPE_RETURN_IF_ERROR(AwaitStop(run, *store, watch));
  } else if (on_slurm && !store->Exists(run_files::kSummary)) {
    // Its job is gone, as after a scancel in the queue, and nothing else would end it.
    TROUPE_RETURN_IF_ERROR(EndWaitingRun(*store));
  }
  return ShowStatus(run, /*json=*/false);
}

absl::Status Scale(const fs::path& run, std::optional<int> policy_replicas,
                   std::optional<int> rollout_replicas) {
  if (!policy_replicas && !rollout_replicas) {
    return absl::InvalidArgumentError("give --n-policy-replicas, --n-rollout-replicas or both");
  }
  const std::unique_ptr<Store> store = OpenFolderStore(run);
  const std::string state = ExamineRun(run, *store).status.state;
  if (state != "starting" && state != "running" && state != "evaluating")
    return NotRunning(run, *store);
  slurm::Record record = slurm::ReadRecord(*store).value_or(slurm::Record());
  TROUPE_ASSIGN_OR_RETURN(const std::optional<remote::JobFile> sent, remote::FindJobFile(run));
  if (sent && sent->errand) return absl::InvalidArgumentError("an evaluation has no replicas");
  if (sent) {
    record.policy_seats = SeatsOf(sent->plan, wire::POLICY);
    record.rollout_seats = SeatsOf(sent->plan, wire::ROLLOUT);
  }
  int learner_seats = 0;
  if (!absl::SimpleAtoi(store->Read(kGpuLearners).value_or(""), &learner_seats))
    learner_seats = record.policy_seats;
  for (const auto& [role, count, seats] :
       {std::tuple("policy", policy_replicas, learner_seats),
        std::tuple("rollout", rollout_replicas, record.rollout_seats)}) {
    if (seats == 0 || count.value_or(0) <= seats) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("the job has GPUs for ", seats, " ", role, " replicas, not ", *count,
                     "; use troupe cancel, and then dispatch_job --resume with the new count"));
  }
  for (const auto& [role, path, count] :
       {std::tuple("policy", run_files::kPolicyReplicas, policy_replicas),
        std::tuple("rollout", run_files::kRolloutReplicas, rollout_replicas)}) {
    if (!count) continue;
    TROUPE_RETURN_IF_ERROR(
        store->Write(path, absl::StrCat(*count), Store::Durability::kSurvivesKill));
    std::cout << "Scaling " << role << " replicas to " << *count << "\n";
  }
  if (sent) remote::CatchUp(run);  // Where no tender would take the request along.
  return absl::OkStatus();
}

}  // namespace troupe
