#include "tools/job/python_environment.h"

#include <algorithm>
#include <fstream>
#include <iostream>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "rollout/envs/environments.h"
#include "rollout/python/description.h"
#include "runtime/base/status.h"
#include "runtime/config/budget.h"
#include "runtime/config/text.h"
#include "tools/job/checks.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

std::string TextOf(const Launcher& launcher) {
  std::ostringstream script;
  script << std::ifstream(launcher.script).rdbuf();
  return script.str();
}

// By its text, since a launcher that knows nothing of the package must run once only.
bool CallsLaunch(const Launcher& launcher) {
  const std::string text = TextOf(launcher);
  if (!absl::StrContains(text, "launch(")) return false;
  for (const std::string_view statement :
       absl::StrSplit(absl::StripPrefix(text, "\xEF\xBB\xBF"), absl::ByAnyChar("\r\n;"))) {
    const std::vector<std::string_view> words =
        absl::StrSplit(statement, absl::ByAnyChar(" \t,."), absl::SkipEmpty());
    if (words.size() < 2) continue;
    if (words[0] == "from" ? words[1] == "troupe"
                           : words[0] == "import" && std::ranges::count(words, "troupe") > 0) {
      return true;
    }
  }
  return false;
}

// Only the script can say whether it registers an id, but a misspelling need not wait for a node.
absl::Status CheckNearMiss(const Job& job, const Launcher& launcher) {
  const std::string id(job.config.env().id());
  const std::string near = python::NearBuiltIn(id);
  if (near.empty()) return absl::OkStatus();
  const std::string text = TextOf(launcher);
  if (absl::StrContains(text, "gym") || absl::StrContains(text, "register") ||
      CallsLaunch(launcher)) {
    std::cerr << "warning: " << Printable(id) << near << " is left to the launcher\n";
    return absl::OkStatus();
  }
  return python::LookUp(job.source, std::nullopt);
}

// Whether the file, or the top of the package, that `id` names is in `folder`.
bool HoldsModule(const fs::path& folder, const std::string& id) {
  const std::string module = id.substr(0, id.rfind(':'));
  const std::string top = module.substr(0, module.find('.'));
  std::error_code ignored;
  if (module.ends_with(".py")) return fs::exists(folder / module, ignored);
  return fs::exists(folder / (top + ".py"), ignored) ||
         fs::exists(folder / top / "__init__.py", ignored);
}

fs::path CodeFolder(const std::string& config_path, const std::string& id) {
  std::error_code ignored;
  fs::path here = fs::current_path(ignored);
  fs::path beside = fs::weakly_canonical((here / config_path).parent_path(), ignored);
  return !HoldsModule(here, id) && HoldsModule(beside, id) ? beside : here;
}

}  // namespace

absl::Status LocateEnvironment(const std::string& config_path, const JobFlags& flags, Job& job) {
  Config& config = job.source.config;
  if (TrainsLanguageModel(config)) return absl::OkStatus();
  const bool has_script = job.launcher && !job.launcher->script.empty();
  if (has_script && !IsPythonEnvironment(config) && CallsLaunch(*job.launcher))
    config.mutable_env()->set_id(python::kLauncherId);
  if (!IsPythonEnvironment(config)) return absl::OkStatus();
  const std::string id(config.env().id());
  const bool may_name_files =
      absl::StrContains(id, ':') || config.env().has_kwargs() || config.env().has_wrappers();
  if (has_script || (!flags.repo_root && (job.launcher || !may_name_files)))
    return absl::OkStatus();
  job.launcher = {.script = "",
                  .arguments = {},
                  .folder = flags.repo_root.value_or(CodeFolder(config_path, id)),
                  .repo_root = flags.repo_root.value_or("")};
  if (IsStorable(*job.launcher)) return absl::OkStatus();
  return absl::InvalidArgumentError(Printable(job.launcher->folder, 1024) +
                                    " is not UTF-8, so a run cannot record it; rename the folder");
}

absl::Status CheckEnvironmentName(const Job& job, bool has_python, bool runs_here) {
  if (!IsPythonEnvironment(job.config)) return absl::OkStatus();
  if (job.launcher && !job.launcher->script.empty())
    return has_python ? CheckNearMiss(job, *job.launcher) : absl::OkStatus();
  const std::string id(job.config.env().id());
  if (!has_python) {
    if (const std::string near = python::NearBuiltIn(id); !near.empty())
      std::cerr << "warning: " << Printable(id) << near << " is left to the container's Python\n";
    return absl::OkStatus();
  }
  absl::Status status = python::LookUp(job.source, job.launcher);
  if (status.ok() || runs_here || !absl::StrContains(id, ':')) return status;
  std::cerr << "warning: on this host, " << status.message() << "\n";
  return absl::OkStatus();
}

absl::Status PrepareEnvironment(bool resumed, Job& job) {
  TROUPE_ASSIGN_OR_RETURN(const python::Inspection found,
                          python::Inspect(job.source, job.launcher));
  for (const std::string& notice : found.notices)
    std::cerr << "note: " << Printable(job.config.env().id(), 200) << ": " << notice << "\n";
  if (const auto before = python::RecordedDescription(job.config); resumed && before) {
    const absl::Status same = python::CheckSameSpaces(before->spaces, found.description.spaces);
    if (!same.ok()) {
      return job.source.Error(
          "env.id", absl::StrCat(same.message(), "; restore its code, or start a new job"));
    }
  }
  job.config.mutable_env()->set_spaces(found.record);
  job.source.config.mutable_env()->set_spaces(found.record);
  return CheckJob(job);
}

}  // namespace troupe
