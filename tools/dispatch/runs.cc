#include "tools/dispatch/runs.h"

#include "runtime/base/status.h"
#include "runtime/store/run_files.h"
#include "tools/job/code_copy.h"
#include "tools/job/display.h"
#include "tools/job/initial.h"
#include "tools/job/run_folder.h"
#include "tools/remote/home/order.h"
#include "tools/slurm/record.h"
#include "tools/slurm/resume.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<OpenRun> SetUp(Request& request, const fs::path& run) {
  TROUPE_ASSIGN_OR_RETURN(FileLock lock, LockRun(run));
  TROUPE_ASSIGN_OR_RETURN(const auto standing, slurm::FindStanding(run));
  if (standing && standing->holds_run()) return Occupied(run, standing->Describe());
  TROUPE_RETURN_IF_ERROR(remote::ForgetJob(run));
  if (request.repo_to_copy) {
    TROUPE_RETURN_IF_ERROR(
        CopyCode(*request.repo_to_copy, run, request.job.launcher, request.job.config));
  }
  const std::unique_ptr<Store> store = OpenFolderStore(run);
  TROUPE_RETURN_IF_ERROR(slurm::ForgetJob(*store));
  TROUPE_RETURN_IF_ERROR(request.slurm_flags ? store->Write(slurm::kFlags, *request.slurm_flags,
                                                            Store::Durability::kSurvivesPowerLoss)
                                             : store->Remove(slurm::kFlags));
  if (request.site_flags) {
    TROUPE_RETURN_IF_ERROR(store->Write(slurm::kSiteFlags, *request.site_flags,
                                        Store::Durability::kSurvivesPowerLoss));
  }
  // Before a run that goes on loses its summary; a new one has nothing to copy until it is
  // prepared.
  if (request.in_place) TROUPE_RETURN_IF_ERROR(remote::BeginBackup(run, request.storage));
  TROUPE_RETURN_IF_ERROR(PrepareRun(request.job, run));
  if (!request.in_place) TROUPE_RETURN_IF_ERROR(remote::BeginBackup(run, request.storage));
  request.fetched.reset();
  return OpenRun{run, std::move(lock)};
}

}  // namespace

fs::path LikelyFolder(const Request& request) {
  std::error_code ignored;
  return request.in_place.value_or(
      fs::weakly_canonical(fs::absolute(request.root, ignored), ignored) /
      RunName(request.name, request.seed));
}

absl::Status Occupied(const fs::path& run, std::string_view by) {
  return absl::InvalidArgumentError(absl::StrCat(
      by, " in ", run.string(), "; wait for it, or use troupe cancel ", ShellQuote(run)));
}

absl::StatusOr<FileLock> LockRun(const fs::path& run) {
  auto lock = FileLock::Acquire(run / run_files::kSupervisorLock);
  if (absl::IsAlreadyExists(lock.status()) || FileLock::IsHeld(run / run_files::kControllerLock)) {
    return Occupied(run, "a job is running");
  }
  if (lock.ok()) return lock;
  return absl::InvalidArgumentError(
      absl::StrCat(lock.status().message(), "; write elsewhere with --output-root-path"));
}

absl::StatusOr<OpenRun> Open(Request& request) {
  if (request.in_place) return SetUp(request, *request.in_place);
  if (Job& job = request.job;
      !job.initial && !job.origin && !job.config.train().init_from().empty()) {
    TROUPE_RETURN_IF_ERROR(ReadInitialWeights(job));
    TROUPE_RETURN_IF_ERROR(FitInitialWeights(job));
  }
  TROUPE_ASSIGN_OR_RETURN(const fs::path run,
                          NewRunFolder(request.root, request.name, request.seed));
  absl::StatusOr<OpenRun> opened = SetUp(request, run);
  if (std::error_code ignored; !opened.ok()) fs::remove_all(run, ignored);
  return opened;
}

}  // namespace troupe
