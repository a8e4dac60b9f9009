#include <iostream>

#include "runtime/config/budget.h"
#include "tools/job/display.h"
#include "tools/job/prepare.h"
#include "tools/troupe/verbs.h"

namespace troupe {

absl::Status Download(const DownloadFlags& flags) {
  JobFlags asked = flags.job;
  if (flags.repo_root) {
    TROUPE_ASSIGN_OR_RETURN(asked.repo_root, FindRepoRoot(*flags.repo_root));
  }
  if (!flags.launcher.empty()) {
    TROUPE_ASSIGN_OR_RETURN(asked.launcher, FindLauncher(flags.launcher, asked.repo_root));
  }
  TROUPE_ASSIGN_OR_RETURN(Job job, DraftJob(asked));
  if (job.launcher && AsksForHelp(*job.launcher))
    return ShowHelp(*job.launcher, job.config.python().executable());
  if (!TrainsLanguageModel(job.config)) {
    TROUPE_RETURN_IF_ERROR(job.objection);
    std::cout << "The job trains no language model, so it has nothing to download.\n";
    return absl::OkStatus();
  }
  // What a launch fetches is exactly what a job needs.
  TROUPE_RETURN_IF_ERROR(Prepare(job));
  if (!job.objection.ok()) {
    std::cerr << "warning: the job cannot be started as it is: " << job.objection.message() << "\n";
  }
  const Config& config = job.config;
  std::cout << config.model().name_or_path() << ", " << WithCommas(config.data().train_prompts())
            << " training prompts and " << WithCommas(config.data().validation_prompts())
            << " held-out ones are at hand; the job can run with HF_HUB_OFFLINE=1.\n";
  return absl::OkStatus();
}

}  // namespace troupe
