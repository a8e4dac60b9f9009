// troupe status, cancel and scale.

#include <iostream>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "runtime/config/config.h"
#include "runtime/data/json.h"
#include "runtime/protocol/timing.h"
#include "runtime/store/file_lock.h"
#include "runtime/store/run_files.h"
#include "tools/job/display.h"
#include "tools/job/run_folder.h"
#include "tools/troupe/verbs.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr auto kControllerLate = std::chrono::seconds(2);

// status.json, corrected for what a controller cannot say of itself.
RunStatus CurrentStatus(const fs::path& run, const Store& store) {
  // In this order, a job that ends meanwhile is not taken for an interrupted one.
  const bool running = IsRunning(run);
  const absl::StatusOr<RunSummary> summary = ReadSummary(store);
  const absl::StatusOr<RunStatus> written = ReadStatus(store);
  RunStatus status = written.value_or(RunStatus());
  if (!written.ok()) status.state = "starting";
  const fs::path lock = run / run_files::kControllerLock;
  std::error_code error;
  if (summary.ok()) {
    MarkEnded(summary->status, status);
    status.iteration = summary->iteration;
    status.env_steps = summary->env_steps;
  } else if (!running) {
    MarkEnded("interrupted", status);
  } else if (const bool alive = FileLock::IsHeld(lock);
             !alive || fs::file_time_type::clock::now() - fs::last_write_time(lock, error) >
                           kControllerLate) {
    status.waiting_for = {kController.slot.Name()};
    status.waiting_reason = alive ? "silent" : "not running";
    if (!alive) {
      std::erase_if(status.processes, [](const auto& p) { return p.slot == kController.slot; });
    }
  }
  return status;
}

absl::Status NotRunning(const fs::path& run, const Store& store) {
  return absl::FailedPreconditionError(absl::StrCat(
      "no job is running in ", run.string(), "; its state is ", CurrentStatus(run, store).state));
}

}  // namespace

absl::Status ShowStatus(const fs::path& run, bool json) {
  const std::unique_ptr<Store> store = OpenFolderStore(run);
  const RunStatus status = CurrentStatus(run, *store);
  const absl::StatusOr<RunSummary> summary = ReadSummary(*store);
  if (!absl::IsNotFound(summary.status())) TROUPE_RETURN_IF_ERROR(summary.status());
  if (json) {
    Json fields = Json::parse(ToJson(status));
    for (const char* for_supervisor : {"unresponsive", "notices", "notice_count"}) {
      fields.erase(for_supervisor);
    }
    std::cout << DumpJson(fields, 2) << "\n";
    return absl::OkStatus();
  }
  if (summary.ok()) {
    std::cout << DescribeSummary(*summary, run);
    if (!summary->error.empty()) std::cout << "Error: " << summary->error << "\n";
    return absl::OkStatus();
  }
  std::cout << run.string() << ": " << status.state << "\n" << ProgressLine(status) << "\n";
  if (const auto saved = ListCheckpoints(*store);
      status.state == "interrupted" && saved.ok() && !saved->empty()) {
    std::cout << "To go on: dispatch_job --resume " << ShellQuote(run) << "\n";
  }
  if (status.processes.empty()) return absl::OkStatus();
  constexpr std::string_view kRow = "%-14s%-18s%-10s%s\n";
  std::cout << "\n" << absl::StrFormat(kRow, "PROCESS", "ACTIVITY", "PID", "HOST");
  for (const ProcessStatus& process : status.processes) {
    std::cout << absl::StrFormat(kRow, process.slot.Name(), process.activity,
                                 absl::StrCat(process.pid), process.host);
  }
  return absl::OkStatus();
}

absl::Status Cancel(const fs::path& run) {
  const std::unique_ptr<Store> store = OpenFolderStore(run);
  if (IsRunning(run)) {
    TROUPE_ASSIGN_OR_RETURN(const LoadedConfig loaded,
                            LoadConfigFile(store->Describe(run_files::kConfig)));
    // A failure that is being reported must not be replaced.
    if (!store->Exists(run_files::kStop) && !store->Exists(run_files::kSummary)) {
      TROUPE_RETURN_IF_ERROR(store->Write(run_files::kStop, "", Store::Durability::kSurvivesKill));
    }
    const Timing timing(loaded.config.faults());
    const absl::Time deadline = absl::Now() + 2 * timing.stop_timeout();
    while (IsRunning(run)) {
      if (absl::Now() > deadline) {
        return absl::DeadlineExceededError(
            "the job was asked to stop, but still runs; see troupe status");
      }
      absl::SleepFor(kTickPeriod);
    }
  }
  return ShowStatus(run, /*json=*/false);
}

absl::Status Scale(const fs::path& run, std::optional<int> policy_replicas,
                   std::optional<int> rollout_replicas) {
  if (!policy_replicas && !rollout_replicas) {
    return absl::InvalidArgumentError("give --n-policy-replicas, --n-rollout-replicas or both");
  }
  const std::unique_ptr<Store> store = OpenFolderStore(run);
  if (!IsRunning(run) || store->Exists(run_files::kSummary)) return NotRunning(run, *store);
  for (const auto& [role, path, count] :
       {std::tuple("policy", run_files::kPolicyReplicas, policy_replicas),
        std::tuple("rollout", run_files::kRolloutReplicas, rollout_replicas)}) {
    if (!count) continue;
    TROUPE_RETURN_IF_ERROR(
        store->Write(path, absl::StrCat(*count), Store::Durability::kSurvivesKill));
    std::cout << "Scaling " << role << " replicas to " << *count << "\n";
  }
  return absl::OkStatus();
}

}  // namespace troupe
