#include "tools/evaluate/evaluate.h"

#include <cerrno>
#include <iostream>

#include "runtime/config/budget.h"
#include "runtime/config/text.h"
#include "tools/evaluate/report.h"
#include "tools/evaluate/score.h"
#include "tools/evaluate/video.h"

namespace troupe::evaluate {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<Result> Try(const Request& request, bool several, const SavedPolicy& saved,
                           const Scenario& scenario) {
  const Manifest& manifest = saved.origin.manifest;
  Result result{.checkpoint = saved.origin.folder,
                .iteration = saved.origin.iteration(),
                .env_steps = manifest.env_steps,
                .weights_checksum = FormatChecksum(manifest.shard.weights_checksum()),
                .scenario = scenario.name,
                .evaluation = {},
                .video = {}};
  TROUPE_ASSIGN_OR_RETURN(Job job, DraftScenario(saved.training, scenario));
  // First, so that a video that cannot be made costs no long evaluation.
  if (request.video) {
    TROUPE_RETURN_IF_ERROR(CheckVideo(*request.video, job.config));
    result.video = VideoPath(*request.video, several, saved, scenario);
    TROUPE_RETURN_IF_ERROR(RecordVideo(saved, scenario, *result.video));
  }
  TROUPE_ASSIGN_OR_RETURN(result.evaluation, Score(saved, std::move(job)));
  return result;
}

absl::Status Keep(const std::string& output, std::string_view json) {
  std::error_code ignored;
  const fs::path file = fs::absolute(output, ignored);
  return OpenFolderStore(file.parent_path())
      ->Write(file.filename().string(), json, Store::Durability::kSurvivesPowerLoss);
}

}  // namespace

absl::Status Evaluate(const Request& request, bool json) {
  TROUPE_ASSIGN_OR_RETURN(const Training training, ReadTraining("eval", request.source));
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Scenario> scenarios, ReadScenarios(request));
  TROUPE_ASSIGN_OR_RETURN(const std::vector<std::string> paths,
                          ChooseCheckpoints(request.source, "--checkpoints", request.checkpoints));
  bool language = false;
  for (const Scenario& scenario : scenarios) {
    TROUPE_ASSIGN_OR_RETURN(const Job job, DraftScenario(training, scenario));
    language = TrainsLanguageModel(job.config);
  }

  const bool several = paths.size() * scenarios.size() > 1;
  std::vector<Result> results;
  for (const std::string& path : paths) {
    TROUPE_ASSIGN_OR_RETURN(const SavedPolicy saved, ReadSavedPolicy("eval", path));
    for (const Scenario& scenario : scenarios) {
      const absl::StatusOr<Result> result = Try(request, several, saved, scenario);
      if (!result.ok() && !scenario.name.empty()) {
        return Annotate(result.status(), "scenario " + Printable(scenario.name));
      }
      TROUPE_RETURN_IF_ERROR(result.status());
      results.push_back(*result);
    }
  }
  std::cout << (json ? AsJson(results) : AsTable(results, language)) << std::flush;
  if (!std::cout && errno != EPIPE) return absl::DataLossError("cannot write the result to stdout");
  return request.output ? Keep(*request.output, AsJson(results)) : absl::OkStatus();
}

}  // namespace troupe::evaluate
