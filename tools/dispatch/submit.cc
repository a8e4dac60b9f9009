// The slurm target, from outside an allocation.

#include <iostream>

#include "runtime/base/status.h"
#include "runtime/data/json.h"
#include "runtime/store/run_files.h"
#include "tools/dispatch/announce.h"
#include "tools/dispatch/targets.h"
#include "tools/job/interrupts.h"
#include "tools/slurm/record.h"
#include "tools/slurm/resume.h"
#include "tools/slurm/script.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

// Puts things back as they were when Slurm refuses the job.
class Undo {
 public:
  explicit Undo(const Request& request) : in_place_(request.in_place.has_value()) {
    if (!in_place_) return;
    const std::unique_ptr<Store> store = OpenFolderStore(*request.in_place);
    for (const std::string_view file :
         {run_files::kConfig, run_files::kSummary, run_files::kDraftSummary, run_files::kStatus,
          run_files::kLauncher, slurm::kRecord, slurm::kScript, slurm::kFlags, slurm::kSiteFlags}) {
      saved_.emplace_back(file, store->Read(file));
    }
  }

  void Apply(const fs::path& run) const {
    if (std::error_code ignored; !in_place_) {
      fs::remove_all(run, ignored);
      return;
    }
    const std::unique_ptr<Store> store = OpenFolderStore(run);
    store->Remove(run_files::kJob).IgnoreError();
    for (const auto& [file, text] : saved_) {
      if (text.ok()) store->Write(file, *text, Store::Durability::kSurvivesPowerLoss).IgnoreError();
      if (absl::IsNotFound(text.status())) store->Remove(file).IgnoreError();
    }
  }

 private:
  bool in_place_;
  std::vector<std::pair<std::string_view, absl::StatusOr<std::string>>> saved_;
};

absl::StatusOr<slurm::JobId> HandOver(const Flags& flags, const Request& request, const Plan& plan,
                                      const fs::path& run) {
  const std::unique_ptr<Store> store = OpenFolderStore(run);
  TROUPE_ASSIGN_OR_RETURN(const slurm::Script script,
                          slurm::MakeScript(request.job, plan, flags.slurm, request.Title(), run));
  TROUPE_RETURN_IF_ERROR(
      store->Write(slurm::kScript, script.text, Store::Durability::kSurvivesPowerLoss));
  // On the command line too, since SBATCH_* variables would beat the directives.
  absl::StatusOr<slurm::JobId> job = slurm::Submit(script.options, run / slurm::kScript);
  if (job.ok() || absl::IsNotFound(job.status())) return job;
  return absl::UnavailableError(
      absl::StrCat(job.status().message(), "\nThe job asks for ", plan.nodes, " x ",
                   plan.CpusPerNode(), " CPUs and ", plan.GpusPerNode(),
                   " GPUs. --dry-run shows the whole request; --ngpu-per-node, --ncpu-per-node, "
                   "--slurm-partition and --extra-sbatch-args=--mem=SIZE fit it to the cluster."));
}

std::string Devices(const Plan& plan) {
  const int gpus = plan.GpusPerNode();
  if (gpus == 0) return "on the CPU (Slurm is asked for no GPUs)";
  return absl::StrCat("on GPUs (Slurm is asked for ", gpus, " a node)");
}

}  // namespace

absl::Status SubmitToSlurm(const Flags& flags, std::span<Request> requests) {
  TROUPE_ASSIGN_OR_RETURN(const Plan plan, slurm::PlanRequest(requests[0].job, flags.slurm));
  // Whatever is wrong with the flags is found before anything is written.
  TROUPE_RETURN_IF_ERROR(slurm::MakeScript(requests[0].job, plan, flags.slurm, requests[0].Title(),
                                           LikelyFolder(requests[0]))
                             .status());
  // A job that Slurm has taken must get into its run's record.
  CatchInterrupts();
  for (Request& request : requests) {
    if (InterruptCount() > 0) return absl::AbortedError("interrupted; no further job is submitted");
    const Undo undo(request);
    TROUPE_ASSIGN_OR_RETURN(const OpenRun run, Open(request));
    const absl::StatusOr<slurm::JobId> job = HandOver(flags, request, plan, run.path);
    if (!job.ok()) {
      undo.Apply(run.path);
      return job.status();
    }
    Announce(request.job, Devices(plan), run.path);
    std::cout << (flags.json ? DumpJson({{"run", run.path.string()}, {"slurm_job_id", job->number}})
                             : absl::StrCat("Submitted batch job ", job->number))
              << "\n"
              << std::flush;
    slurm::Record record;
    record.job_id = job->number;
    record.cluster = job->cluster;
    record.submitted = true;
    TROUPE_RETURN_IF_ERROR(slurm::WriteRecord(*OpenFolderStore(run.path), record));
  }
  if (flags.slurm.container && !slurm::HasPyxis()) {
    std::cerr << "warning: this host's srun has no --container-image; unless the nodes have Pyxis, "
                 "the job will fail\n";
  }
  return absl::OkStatus();
}

}  // namespace troupe
