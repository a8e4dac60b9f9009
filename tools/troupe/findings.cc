#include "tools/troupe/findings.h"

#include "absl/time/clock.h"
#include "runtime/store/file_lock.h"
#include "runtime/store/run_files.h"
#include "tools/job/run_folder.h"
#include "tools/troupe/watch.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr absl::Duration kControllerLate = absl::Seconds(2);

void WaitFor(std::string whom, std::string why, RunStatus& status) {
  status.waiting_for = {std::move(whom)};
  status.waiting_reason = std::move(why);
}

}  // namespace

Findings ExamineRun(const fs::path& run, const Store& store) {
  Watch watch(run);
  // In this order, a job that ends meanwhile is not taken for an interrupted one.
  const bool alive = watch.IsAlive();
  const bool running = IsRunning(run);
  Findings found = {ReadStatus(store).value_or(RunStatus()),
                    alive ? ReadSummary(store) : ReadLatestSummary(store),
                    running ? std::nullopt : watch.standing()};
  RunStatus& status = found.status;
  const fs::path lock = run / run_files::kControllerLock;
  if (found.summary.ok()) {
    MarkEnded(found.summary->status, status);
    status.iteration = found.summary->iteration;
    status.env_steps = found.summary->env_steps;
  } else if (!alive) {
    MarkEnded("interrupted", status);
  } else if (found.standing && found.standing->waits()) {
    MarkEnded("queued", status);
    WaitFor("Slurm", found.standing->Describe(), status);
  } else if (store.Exists(run_files::kQueued)) {
    MarkEnded("queued", status);
    WaitFor("an earlier seed", "they run in turn", status);
  } else if (const auto sent = remote::FindJobFile(run).value_or(std::nullopt)) {
    // Its controller and that one's lock are on a node.
    remote::ShowQueue(remote::TargetOf(*sent), remote::ReadStanding(run), status);
    if (status.state == "stopped" || status.state == "failed" || status.state == "succeeded")
      MarkEnded("stopping", status);
  } else if (status.state == "stopped" || status.state == "failed") {
    status.state = "stopping";  // It may yet be requeued.
  } else if (status.state.empty() || !status.processes.empty()) {
    if (status.state.empty()) status.state = "starting";
    const bool locked = FileLock::IsHeld(lock);
    const bool late = absl::Now() - FileLock::LastTouch(lock) > kControllerLate;
    if (late && watch.standing() && watch.standing()->info.state == "SUSPENDED") {
      found.standing = watch.standing();
      WaitFor("Slurm", found.standing->Describe(), status);
    } else if (late || (running && !locked)) {
      // Some file systems keep each host's locks to itself.
      WaitFor(kController.slot.Name(), locked ? "silent" : "not running", status);
      if (!locked) {
        std::erase_if(status.processes, [](const auto& p) { return p.slot == kController.slot; });
      }
    }
  }
  return found;
}

}  // namespace troupe
