#include "tools/evaluate/errand.h"

#include "runtime/base/status.h"
#include "runtime/store/module_files.h"
#include "runtime/store/run_files.h"
#include "tools/evaluate/scenario.h"
#include "tools/evaluate/video.h"
#include "tools/job/checks.h"
#include "tools/job/run_folder.h"

namespace troupe::evaluate {
namespace {

absl::Status FindModules(const std::string& source, Training& training) {
  TROUPE_ASSIGN_OR_RETURN(LoadedConfig loaded, training.Load());
  ModelConfig& model = *loaded.config.mutable_model();
  if (ReadModuleFiles(*OpenFolderStore(source), model).ok()) {
    training.modules = model.module_files();
    return absl::OkStatus();
  }
  TROUPE_ASSIGN_OR_RETURN(const Origin origin, FindOrigin(kVerb, source));
  training.modules = origin.modules;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Job> DraftErrand(const Request& request, Training training) {
  const std::unique_ptr<Store> store = OpenFolderStore(request.source);
  if (!IsRun(request.source) || store->Exists(run_files::kSummary)) {
    const std::vector<std::string> latest = {"latest"};
    const bool whole_run = request.checkpoints.empty() && IsRun(request.source);
    TROUPE_RETURN_IF_ERROR(
        ChooseCheckpoints(request.source, "--checkpoints", whole_run ? latest : request.checkpoints)
            .status());
  }
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Scenario> scenarios, ReadScenarios(request));
  TROUPE_RETURN_IF_ERROR(FindModules(request.source, training));
  Job job;
  for (const Scenario& scenario : scenarios) {
    TROUPE_ASSIGN_OR_RETURN(job, DraftScenario(training, scenario));
    if (request.video) TROUPE_RETURN_IF_ERROR(CheckVideo(*request.video, job.config));
    TROUPE_RETURN_IF_ERROR(CheckJob(job));
  }
  return job;
}

}  // namespace troupe::evaluate
