#include "tools/evaluate/submit.h"

#include <iostream>

#include "runtime/config/budget.h"
#include "runtime/data/json.h"
#include "runtime/store/run_files.h"
#include "tools/evaluate/errand.h"
#include "tools/job/run_folder.h"
#include "tools/slurm/container.h"
#include "tools/slurm/record.h"
#include "tools/slurm/script.h"

namespace troupe::evaluate {
namespace {

namespace fs = std::filesystem;

fs::path RealPath(const std::string& path) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
}

// The same request, as it holds in any folder. Adds the folders that it uses to `used`.
std::vector<std::string> Words(const Request& request, const fs::path& folder,
                               std::vector<fs::path>& used) {
  std::vector<std::string> words = {kVerb, request.source};
  const auto add = [&](std::string_view flag, const absl::AlphaNum& value) {
    words.push_back(absl::StrCat(flag, "=", value));
  };
  for (const std::string& choice : request.checkpoints) {
    const bool is_path = OpenFolderStore(choice)->Exists(kManifestName) || IsRun(choice);
    add("--checkpoints", is_path ? used.emplace_back(RealPath(choice)).string() : choice);
  }
  if (request.episodes) add("--episodes", *request.episodes);
  for (const std::string& path : request.scenarios) {
    std::error_code ignored;
    const fs::path file = fs::absolute(path, ignored);  // A link's own name is the scenario's.
    used.push_back(file.parent_path());
    add("--scenario", file.string());
  }
  for (const std::string& assignment : request.assignments) add("--set", assignment);
  const auto add_file = [&](std::string_view flag, const std::string& asked,
                            std::string_view usual) {
    const fs::path path = asked.empty() ? folder / usual : RealPath(asked);
    if (!asked.empty()) used.push_back(path.parent_path());
    add(flag, path.string());
  };
  if (request.video) add_file("--video", *request.video, "videos");
  add_file("--output", request.output.value_or(""), kResult);
  return words;
}

absl::StatusOr<slurm::JobId> HandOver(const slurm::Script& script, const fs::path& folder) {
  const std::unique_ptr<Store> store = OpenFolderStore(folder);
  TROUPE_RETURN_IF_ERROR(
      store->Write(slurm::kScript, script.text, Store::Durability::kSurvivesPowerLoss));
  std::error_code error;
  fs::create_directory(folder / run_files::kLogs, error);
  TROUPE_RETURN_IF_ERROR(
      absl::ErrnoToStatus(error.value(), "cannot make " + store->Describe(run_files::kLogs)));
  return slurm::Submit(script.options, folder / slurm::kScript);
}

}  // namespace

absl::Status SubmitToSlurm(Request request, slurm::Options options, bool dry_run, bool json) {
  TROUPE_ASSIGN_OR_RETURN(const Training training, ReadTraining(kVerb, request.source));
  request.source = RealPath(request.source);  // The link `latest` may move meanwhile.
  TROUPE_ASSIGN_OR_RETURN(const Job job, DraftErrand(request, training));
  TROUPE_ASSIGN_OR_RETURN(options, slurm::ResolveContainer(options));
  const fs::path home = training.run.value_or(request.source);
  const auto script_for = [&](const fs::path& folder) {
    slurm::Errand errand{.folder = folder, .words = {}, .shared = {home}};
    errand.words = Words(request, folder, errand.shared);
    return slurm::MakeErrandScript(job, options, absl::StrCat(kVerb, "-", home.filename().string()),
                                   errand);
  };
  TROUPE_ASSIGN_OR_RETURN(const slurm::Script likely,
                          script_for(home / kJobs / RunName(kVerb, std::nullopt)));
  if (dry_run) {
    std::cout << (json ? PlanAsJson(slurm::PlanErrand(job, options)) : likely.text);
    return absl::OkStatus();
  }

  if (options.container && TrainsLanguageModel(job.config)) slurm::ShareHubCache();
  TROUPE_ASSIGN_OR_RETURN(const fs::path folder, NewRunFolder(home / kJobs, kVerb, std::nullopt));
  const absl::StatusOr<slurm::Script> script = script_for(folder);
  const auto submitted = script.ok() ? HandOver(*script, folder) : script.status();
  if (std::error_code ignored; !submitted.ok()) {
    fs::remove_all(folder, ignored);
    return submitted.status();
  }
  const std::string result = request.output ? RealPath(*request.output) : folder / kResult;
  std::cerr << "The table will be in " << (folder / slurm::kLog).string() << ", and the JSON in "
            << result << "\n";
  std::cout << (json ? DumpJson({{"folder", folder.string()},
                                 {"result", result},
                                 {"slurm_job_id", submitted->number}})
                     : absl::StrCat("Submitted batch job ", submitted->number))
            << "\n";
  return absl::OkStatus();
}

}  // namespace troupe::evaluate
