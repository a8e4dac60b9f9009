#include "tools/slurm/allocation.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "rollout/envs/environments.h"
#include "runtime/base/status.h"
#include "runtime/config/budget.h"
#include "runtime/config/config.h"
#include "runtime/process/event_loop.h"
#include "runtime/protocol/timing.h"
#include "runtime/store/run_files.h"
#include "tools/job/interrupts.h"
#include "tools/job/run_folder.h"
#include "tools/job/supervisor.h"
#include "tools/slurm/steps.h"
#include "tools/slurm/verdict.h"

namespace troupe::slurm {
namespace {

namespace fs = std::filesystem;

constexpr int kTriesAtSlurm = 3;
// For the SIGTERM that follows a requeue.
constexpr absl::Duration kRequeueTimeout = absl::Minutes(1);

std::optional<JobInfo> LookAtOwn(const JobId& job) {
  for (int tries = 0; tries < kTriesAtSlurm; ++tries) {
    const auto info = Look(job);
    if (info.ok()) return *info;
    std::cerr << "warning: " << info.status().message() << "\n";
  }
  return std::nullopt;
}

// Slurm refuses new steps a moment before its SIGTERM arrives.
bool IsEnding() {
  const std::optional<JobInfo> info = LookAtOwn(OwnJob());
  return InterruptCount() > 0 || (info && info->state == "COMPLETING");
}

// Tells when to checkpoint for the time limit. It keeps a clock of its own, since in a user's
// script the signal may never come.
class TimeLimit {
 public:
  TimeLimit(JobId job, const Options& options) : job_(std::move(job)), options_(options) {}

  bool IsNear(bool advanced) {
    // The signal can come a minute early, which may be before any work is done.
    if (WasWarned() && advanced) near_ = true;
    if (!near_ && SteadyNow() >= next_look_) {
      // The limit may have been changed meanwhile.
      const std::optional<JobInfo> info = LookAtOwn(job_);
      const absl::Duration spare =
          info ? info->left - WarningTime(options_, info->limit) : absl::InfiniteDuration();
      near_ = spare <= absl::Seconds(1);
      next_look_ = SteadyNow() + std::min(spare, absl::Minutes(10));
    }
    return near_;
  }

  bool was_near() const { return near_; }

 private:
  const JobId job_;
  const Options& options_;
  absl::Time next_look_ = absl::InfinitePast();
  bool near_ = false;
};

// One attempt at a run in this allocation, and the decision whether to requeue it.
class AllocatedRun {
 public:
  AllocatedRun(const fs::path& run, const Options& options, Record record)
      : run_(run),
        options_(options),
        store_(OpenFolderStore(run)),
        record_(std::move(record)),
        limit_(OwnJob(), options) {}

  absl::StatusOr<std::optional<RunSummary>> Run() {
    record_.restart = NumberInEnvironment("SLURM_RESTART_COUNT");
    TROUPE_RETURN_IF_ERROR(WriteRecord(*store_, record_));
    absl::StatusOr<RunSummary> summary = Train();
    absl::Status error = summary.status();
    // Bad flags and a damaged checkpoint would only be met again.
    const bool hopeless = absl::IsInvalidArgument(error) || absl::IsDataLoss(error);
    if (!error.ok()) {
      // A job that Slurm is ending can start no step.
      const bool stopped = absl::IsCancelled(error) || (!hopeless && IsEnding());
      RunSummary ended;
      ended.status = stopped ? "stopped" : "failed";
      if (!stopped) ended.error = error.message();
      AllowRetry().IgnoreError();  // Without it, the end is final.
      TROUPE_RETURN_IF_ERROR(Annotate(EndJob(*store_, ended), error.message()));
      TROUPE_ASSIGN_OR_RETURN(summary, ReadLatestSummary(*store_));
    }
    if (!hopeless && !store_->Exists(run_files::kSummary) && GoesOn(*summary)) return std::nullopt;
    TROUPE_RETURN_IF_ERROR(PublishSummary(*store_, *summary));
    if (absl::IsInvalidArgument(error)) return error;
    return *std::move(summary);
  }

 private:
  absl::Status AllowRetry() {
    return store_->Write(run_files::kMayRetry, "", Store::Durability::kSurvivesKill);
  }

  absl::StatusOr<RunSummary> Train() {
    TROUPE_ASSIGN_OR_RETURN(Job job, ReopenRun(run_, {}));
    TROUPE_RETURN_IF_ERROR(AllowRetry());
    first_iteration_ = job.origin ? job.origin->iteration() : 0;
    job.origin.reset();
    std::cerr << "Slurm job " << record_.job().Name() << ", start " << record_.restart + 1
              << ", from iteration " << first_iteration_ << "\n";
    TROUPE_ASSIGN_OR_RETURN(
        Steps steps, Steps::Create(job, options_, run_, [this](int64_t iteration) {
          return store_->Exists(kCancelled) || limit_.IsNear(iteration > first_iteration_);
        }));
    TROUPE_ASSIGN_OR_RETURN(const Plan plan, steps.CallRoll());
    for (const Plan::Replica& replica : plan.replicas) {
      int& seats = replica.slot.role == wire::POLICY ? record_.policy_seats : record_.rollout_seats;
      seats = replica.gpus.empty() ? 0 : replica.slot.replica + 1;
    }
    TROUPE_RETURN_IF_ERROR(WriteRecord(*store_, record_));
    if (IsPythonEnvironment(job.config) || (options_.container && TrainsLanguageModel(job.config)))
      TROUPE_RETURN_IF_ERROR(steps.Prepare());
    return Supervise(job.config, run_, steps);
  }

  // Whether the run is left open, for the job's next start.
  bool GoesOn(const RunSummary& summary) {
    if (summary.status == "succeeded") return false;
    Attempt attempt = {.status = summary.status,
                       .advanced = summary.iteration > first_iteration_,
                       .out_of_time = limit_.was_near(),
                       .autoresume = !options_.no_autoresume && !store_->Exists(kNoAutoresume),
                       .restart = static_cast<int>(record_.restart),
                       .failures = record_.failures,
                       .excused = record_.excused,
                       .retries = options_.retries.value_or(0),
                       .job = LookAtOwn(OwnJob())};
    absl::Status refusal;
    // A job that is not requeued when asked may have been cancelled since, so it is judged anew.
    for (int tries = 0; tries < kTriesAtSlurm; ++tries) {
      attempt.interrupted = InterruptCount() > 0;
      attempt.cancelled = store_->Exists(kCancelled);
      const Verdict verdict = Judge(attempt);
      const bool ends = verdict.next == Verdict::Next::kEnd;
      if (tries == 0 && !ends && !summary.error.empty()) {
        std::cerr << "error: " << summary.error << "\n";
      }
      if (tries == 0 && !verdict.why.empty()) std::cerr << verdict.why << "\n";
      if (ends && tries == 0) return false;
      if (ends) break;
      if (verdict.next == Verdict::Next::kUnknown) return true;

      record_.failures = verdict.failures;
      record_.excused = attempt.excused || verdict.excuses;
      // A retry that cannot be counted could be repeated for ever.
      refusal = WriteRecord(*store_, record_);
      if (!refusal.ok()) break;
      if (verdict.next == Verdict::Next::kRequeue) refusal = RequeueOwn(attempt.job);
      if (refusal.ok()) {
        std::cerr << "Requeued, to go on from iteration " << summary.iteration << "\n";
        return true;
      }
    }
    std::cerr << "The job cannot be requeued: " << refusal.message() << "\n";
    return false;
  }

  // Takes the job as it was last seen, and looks again.
  absl::Status RequeueOwn(std::optional<JobInfo>& info) const {
    absl::Status asked = Requeue(OwnJob(), /*only_if_running=*/!info || info->state == "RUNNING");
    info = LookAtOwn(OwnJob());
    if (!info) return asked;
    // scontrol succeeds when it skips a job, and can be killed by the requeue that it asked for.
    if (info->restarts > record_.restart) return absl::OkStatus();
    return asked.ok() ? absl::AbortedError("it is " + info->state) : asked;
  }

  const fs::path run_;
  const Options& options_;
  const std::unique_ptr<Store> store_;
  Record record_;
  TimeLimit limit_;
  int64_t first_iteration_ = 0;
};

}  // namespace

bool InAllocation() { return NumberInEnvironment("SLURM_JOB_ID") > 0; }

Record NewRecord(std::span<const std::string> command) {
  Record record;
  const JobId job = OwnJob();
  record.job_id = job.number;
  record.task = job.task;
  record.restart = NumberInEnvironment("SLURM_RESTART_COUNT");
  record.submitted = command.empty();
  if (!command.empty()) {
    record.command = absl::StrCat(absl::ComputeCrc32c(absl::StrJoin(command, "\n")));
  }
  return record;
}

std::optional<fs::path> FindEarlierRun(const fs::path& root, const Record& wanted,
                                       const Config& config) {
  if (wanted.restart == 0) return std::nullopt;
  // Either may differ: a command can hold the date, and a file can be edited while the job waits.
  std::map<std::tuple<bool, bool, std::string>, fs::path> candidates;
  std::error_code error;
  for (fs::directory_iterator entry(fs::canonical(root, error), error), end; !error && entry != end;
       entry.increment(error)) {
    const std::unique_ptr<Store> store = OpenFolderStore(entry->path());
    const std::optional<Record> record = ReadRecord(*store);
    if (!record || record->job_id != wanted.job_id || record->restart >= wanted.restart ||
        entry->is_symlink()) {
      continue;
    }
    const auto saved = LoadConfigFile(store->Describe(run_files::kConfig));
    if (!saved.ok() || saved->config.seed() != config.seed()) continue;
    const bool same_config = ToToml(saved->config) == ToToml(config);
    const bool same_command = record->command == wanted.command;
    if (same_config || same_command) {
      candidates[{!same_config, !same_command, entry->path()}] = entry->path();
    }
  }
  return candidates.empty() ? std::nullopt : std::optional(candidates.begin()->second);
}

absl::StatusOr<std::optional<RunSummary>> RunInAllocation(const fs::path& run,
                                                          const Options& options) {
  const std::unique_ptr<Store> store = OpenFolderStore(run);
  // A requeue can come after the end: from an administrator, or for later work in the same script.
  if (absl::StatusOr<RunSummary> summary = ReadSummary(*store); summary.ok())
    return *std::move(summary);
  const std::optional<Record> record = ReadRecord(*store);
  if (!record) return absl::DataLossError(store->Describe(kRecord) + " is missing or damaged");
  auto outcome = AllocatedRun(run, options, *record).Run();
  if (outcome.ok() && !outcome->has_value() && !record->submitted) {
    // The rest of the user's script must not run as if the training were over.
    const absl::Time deadline = SteadyNow() + kRequeueTimeout;
    while (InterruptCount() == 0 && SteadyNow() < deadline) absl::SleepFor(kTickPeriod);
  }
  return outcome;
}

}  // namespace troupe::slurm
