// The targets on which dispatch_job supervises the job itself.

#include <cstdlib>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "runtime/base/status.h"
#include "runtime/process/child.h"
#include "runtime/process/event_loop.h"
#include "runtime/protocol/timing.h"
#include "runtime/store/run_files.h"
#include "tools/dispatch/announce.h"
#include "tools/dispatch/report.h"
#include "tools/dispatch/targets.h"
#include "tools/job/interrupts.h"
#include "tools/job/run_folder.h"
#include "tools/job/supervisor.h"
#include "tools/job/wandb.h"
#include "tools/slurm/allocation.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// For another process to finish a few writes to the run.
constexpr absl::Duration kHandOverTimeout = absl::Seconds(30);

template <typename Attempt>
auto Await(Attempt attempt) {
  const absl::Time deadline = SteadyNow() + kHandOverTimeout;
  auto result = attempt();
  for (; !result.ok() && SteadyNow() < deadline; result = attempt()) absl::SleepFor(kTickPeriod);
  return result;
}

struct Turn {
  OpenRun run;
  bool queued = false;
};

absl::StatusOr<Turn> Reserve(const Flags& flags, Request& request, bool first) {
  std::optional<slurm::Record> record;
  if (flags.target == Target::kAllocation) {
    record = slurm::NewRecord(flags.words);
    if (const auto earlier = slurm::FindEarlierRun(request.root, *record, request.job.config)) {
      TROUPE_ASSIGN_OR_RETURN(FileLock lock, LockRun(*earlier));
      const std::unique_ptr<Store> store = OpenFolderStore(*earlier);
      // So that the same command, later in the script, finds a run of its own.
      const slurm::Record before = slurm::ReadRecord(*store).value_or(*record);
      record->failures = before.failures;
      record->excused = before.excused;
      TROUPE_RETURN_IF_ERROR(slurm::WriteRecord(*store, *record));
      request.job.origin.reset();
      return Turn{{*earlier, std::move(lock)}, store->Exists(run_files::kQueued)};
    }
  }
  TROUPE_ASSIGN_OR_RETURN(OpenRun run, Open(request));
  const std::unique_ptr<Store> store = OpenFolderStore(run.path);
  if (record) TROUPE_RETURN_IF_ERROR(slurm::WriteRecord(*store, *record));
  if (!first) {
    TROUPE_RETURN_IF_ERROR(store->Write(run_files::kQueued, "", Store::Durability::kSurvivesKill));
  }
  return Turn{std::move(run), !first};
}

absl::StatusOr<std::optional<RunSummary>> Take(const Flags& flags, const Job& job, const Turn& turn,
                                               const std::optional<LocalPlan>& local,
                                               WandbReporter& wandb) {
  const fs::path& run = turn.run.path;
  const std::unique_ptr<Store> store = OpenFolderStore(run);
  if (turn.queued) {
    if (!ClaimQueued(run)) return Await([&] { return ReadSummary(*store); });  // Cancelled.
    TROUPE_RETURN_IF_ERROR(run_files::StartClock(*store));
  }
  wandb.Start(run);
  if (!local) return slurm::RunInAllocation(run, flags.slurm);
  if (!local->plan.replicas[0].gpus.empty()) {
    TROUPE_RETURN_IF_ERROR(store->Write(
        kGpuLearners, absl::StrCat(job.config.policy().parallelism().n_init_replicas()),
        Store::Durability::kSurvivesKill));
  }
  LocalSite here(*local, std::getenv("CUDA_VISIBLE_DEVICES"));
  return Supervise(job.config, run, here);
}

}  // namespace

absl::Status RunInTurn(const Flags& flags, std::span<Request> requests,
                       const std::optional<LocalPlan>& local) {
  CatchInterrupts();
  if (flags.target == Target::kAllocation) CatchWarning();
  std::vector<Turn> turns;
  for (Request& request : requests) {
    TROUPE_ASSIGN_OR_RETURN(Turn turn, Reserve(flags, request, turns.empty()));
    turns.push_back(std::move(turn));
  }
  const std::string devices = local ? local->devices : "in this Slurm allocation";
  Announce(requests[0].job, devices, turns[0].run.path);
  requests[0].job.origin.reset();

  if (flags.detach) {
    std::vector<fs::path> runs;
    for (const Turn& turn : turns) runs.push_back(turn.run.path);
    TROUPE_ASSIGN_OR_RETURN(const bool detached, LeaveTerminal(flags, runs));
    if (!detached) return absl::OkStatus();
  }
  // One seed's failure says little of the next.
  std::vector<std::string> errors;
  for (size_t i = 0; i < turns.size(); ++i) {
    const Turn turn = std::move(turns[i]);  // Its lock ends with its turn.
    if (i > 0 && InterruptCount() == 0) Announce(requests[i].job, devices, turn.run.path);
    WandbReporter wandb;
    remote::Backup backup(turn.run.path);
    absl::Status status =
        Report(flags, turn.run.path, Take(flags, requests[i].job, turn, local, wandb));
    backup.Finish();
    if (!absl::IsCancelled(status)) wandb.Finish();
    if (turns.size() == 1 || absl::IsCancelled(status)) return status;
    if (!status.ok())
      errors.push_back(absl::StrCat("seed ", *requests[i].seed, ": ", status.message()));
  }
  return errors.empty() ? absl::OkStatus() : absl::AbortedError(absl::StrJoin(errors, "\n"));
}

absl::Status RunSubmitted(const Flags& flags) {
  if (flags.target != Target::kAllocation) {
    return absl::InvalidArgumentError(
        "this script is for sbatch to run; to go on with the run, use --resume");
  }
  CatchInterrupts();
  CatchWarning();
  TROUPE_ASSIGN_OR_RETURN(const fs::path run, FindRun(*flags.submitted_run));
  // The job can start before the command that submitted it has let go.
  TROUPE_ASSIGN_OR_RETURN(const FileLock lock, Await([&] { return LockRun(run); }));
  const std::unique_ptr<Store> store = OpenFolderStore(run);
  const slurm::Record fresh = slurm::NewRecord({});
  // The script was given to sbatch by hand, or that command died before it heard the job's id.
  if (slurm::ReadRecord(*store).value_or(slurm::Record()).job_id != fresh.job_id) {
    TROUPE_RETURN_IF_ERROR(slurm::ForgetJob(*store));
    TROUPE_RETURN_IF_ERROR(store->Remove(run_files::kSummary));
    TROUPE_RETURN_IF_ERROR(slurm::WriteRecord(*store, fresh));
  }
  WandbReporter wandb;
  wandb.Start(run);
  remote::Backup backup(run);
  absl::Status status = Report(flags, run, slurm::RunInAllocation(run, flags.slurm));
  backup.Finish();
  // A requeue does not wait for W&B: the next start sends what is missing.
  if (!absl::IsCancelled(status)) wandb.Finish();
  return status;
}

}  // namespace troupe
