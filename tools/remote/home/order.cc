#include "tools/remote/home/order.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "models/mlp.h"
#include "rollout/envs/environments.h"
#include "rollout/mujoco/locomotion.h"
#include "runtime/base/status.h"
#include "runtime/config/budget.h"
#include "runtime/store/run_files.h"
#include "tools/job/display.h"
#include "tools/remote/files.h"
#include "tools/remote/home/luggage.h"
#include "tools/remote/home/standing.h"
#include "tools/remote/home/subprocess.h"

namespace troupe::remote {
namespace {

namespace fs = std::filesystem;

// An engine that forwards it must know it beforehand.
constexpr int kUsualDashboardPort = 7412;
constexpr size_t kMaxSlugBytes = 20;
constexpr size_t kRandomIdBytes = 5;

std::vector<std::string> NeedsOf(const Job& job, const Plan& plan) {
  const Config& config = job.config;
  const ModelConfig& model = config.model();
  const bool language = TrainsLanguageModel(config);
  const auto is_mjcf = [](const TaskSetting& setting) { return setting.path() == "scene.file"; };
  std::vector<std::string> needs;
  if (language || IsPythonEnvironment(config) || job.launcher) needs.emplace_back("python");
  // A Python environment's spaces are not known yet, and may call for convolutions.
  const bool may_convolve = IsPythonEnvironment(config) && model.backend() == "auto";
  if (language || may_convolve || model.has_actor_module() || model.has_critic_module() ||
      BackendOf(model, plan.GpusPerNode() > 0) == Backend::kLibTorch) {
    needs.emplace_back("libtorch");
  }
  if (mujoco::IsLocomotion(config.env().id()) || std::ranges::any_of(config.task(), is_mjcf))
    needs.emplace_back("mujoco");
  return needs;
}

// Of a DNS label.
std::string SlugOf(const std::string& title) {
  std::string slug;
  for (const char c : title) {
    if (slug.size() == kMaxSlugBytes) break;
    if (absl::ascii_isalnum(c)) {
      slug += absl::ascii_tolower(c);
    } else if (!slug.empty() && !slug.ends_with('-')) {
      slug += '-';
    }
  }
  return slug.empty() || slug.ends_with('-') ? slug : slug + "-";
}

}  // namespace

JobFile DraftOrder(const Job& job, const Plan& plan, const Choice& choice,
                   const std::string& purpose) {
  JobFile file;
  file.purpose = purpose;
  file.programs = fs::path(SiblingProgram("")).parent_path();
  file.values = choice.values;
  file.plan = plan;
  file.bytes_per_node = slurm::MebibytesPerNode(job, plan) << 20;
  file.needs = NeedsOf(job, plan);
  if (const DashboardConfig& page = job.config.dashboard(); page.enabled() && purpose != "eval")
    file.dashboard_port = page.port() > 0 ? static_cast<int>(page.port()) : kUsualDashboardPort;
  file.time_limit_seconds = choice.time_limit_seconds;
  return file;
}

void NameOrder(const std::string& title, const fs::path& run, JobFile& file) {
  file.title = title;
  file.run = run;
  file.id =
      absl::StrCat("troupe-", SlugOf(title), absl::BytesToHexString(RandomBytes(kRandomIdBytes)));
}

absl::StatusOr<std::string> DescribeOrder(const JobFile& file) {
  std::string text = DumpJson(ToJson(file));
  TROUPE_ASSIGN_OR_RETURN(const std::string sent, Consult(TargetCommand({"describe"}), &text));
  return DescribeLuggage(file.carried) + sent;
}

absl::Status Approve(const SiteFlags& flags, size_t runs, JobFile& file) {
  std::vector<std::string> words = {"approve", absl::StrCat("--runs=", runs)};
  if (flags.yes) words.emplace_back("--yes");
  if (flags.rebuild) words.emplace_back("--rebuild");
  std::string text = DumpJson(ToJson(file));
  TROUPE_ASSIGN_OR_RETURN(const std::string said, Consult(TargetCommand(words), &text));
  std::cerr << said;
  // An image that was built is named by its digest from now on.
  TROUPE_ASSIGN_OR_RETURN(file.values,
                          ReadJson(text, [](const Json& json) { return json.at("values"); }));
  return absl::OkStatus();
}

absl::Status Lodge(const JobFile& file) {
  const std::unique_ptr<Store> store = OpenFolderStore(file.run);
  TROUPE_RETURN_IF_ERROR(store->Write(kKeyFile, run_files::FormatCredentials(NewCredentials()),
                                      Store::Durability::kSurvivesPowerLoss));
  return WriteJobFile(*store, file);
}

absl::Status CheckLetGo(const fs::path& run) {
  if (!IsTended(run) && !ReadStanding(run).is_held()) return absl::OkStatus();
  const std::optional<JobFile> file = FindJobFile(run).value_or(std::nullopt);
  return absl::InvalidArgumentError(
      absl::StrCat(file ? TargetOf(*file) : "its target", " still holds the job of ", run.string(),
                   "; wait for it, or use troupe cancel ", ShellQuote(run),
                   ". If the target is gone for good, resume one of the run's checkpoints"));
}

absl::Status ForgetJob(const fs::path& run) {
  TROUPE_RETURN_IF_ERROR(CheckLetGo(run));
  return OpenFolderStore(run)->Remove(kFolder);
}

}  // namespace troupe::remote
