#include "tools/dispatch/requests.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/ascii.h"
#include "runtime/base/status.h"
#include "runtime/config/budget.h"
#include "runtime/store/run_files.h"
#include "runtime/store/s3_store.h"
#include "tools/dispatch/runs.h"
#include "tools/job/code_copy.h"
#include "tools/job/display.h"
#include "tools/job/prepare.h"
#include "tools/job/run_folder.h"
#include "tools/job/wandb.h"
#include "tools/remote/home/order.h"
#include "tools/remote/home/standing.h"
#include "tools/remote/home/tending.h"
#include "tools/slurm/client.h"
#include "tools/slurm/resume.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxJobNameBytes = 128;
constexpr char kUsualRoot[] = "outputs";

absl::StatusOr<std::string> JobName(const Flags& flags) {
  std::string name = flags.job.resume ? "resumed" : "cartpole";
  if (flags.job.config_path) name = fs::path(*flags.job.config_path).stem();
  name = flags.job_name.value_or(name);
  const auto forbidden = [](char c) { return c == '/' || absl::ascii_iscntrl(c); };
  if (name.empty() || name.size() > kMaxJobNameBytes || std::ranges::any_of(name, forbidden)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the job's name becomes a folder's; give a --job-name of 1 to ",
                     kMaxJobNameBytes, " bytes, with no slash or control character"));
  }
  return name;
}

// Downloads a checkpoint that is named in W&B, and names its folder instead.
absl::Status DownloadIfInWandb(std::string_view flag, const Flags& flags,
                               std::optional<std::string>& named) {
  if (!named || !named->starts_with(kWandbScheme)) return absl::OkStatus();
  TROUPE_ASSIGN_OR_RETURN(
      const std::vector<std::string> folders,
      DownloadFromWandb(flag, {.run = *named,
                               .choices = {},
                               .output_root = flags.output_root.value_or(kUsualRoot),
                               .assignments = flags.job.assignments}));
  named = folders.front();
  return absl::OkStatus();
}

// Brings the run that is to be resumed up to date, or here from its storage. A stored one goes on
// in a new folder and under a new prefix, since no lock keeps another job from the old one.
absl::Status BringHome(const Flags& flags, std::optional<std::string>& named, Request& request) {
  if (!named) return absl::OkStatus();
  std::error_code ignored;
  if (!named->starts_with(kS3Scheme)) {
    if (const auto run = FindRun(*named); run.ok() && !flags.dry_run) remote::CatchUp(*run);
    return absl::OkStatus();
  }
  const fs::path root = flags.output_root.value_or(kUsualRoot);
  const bool whole_run = !remote::NamesCheckpoint(*named);
  // Only where it was submitted can a run that is live be told from one that died.
  const absl::StatusOr<fs::path> own = FindRun(root / remote::NameInStorage(*named));
  if (own.ok() && whole_run && !flags.dry_run) {
    remote::CatchUp(*own);
    TROUPE_RETURN_IF_ERROR(remote::CheckLetGo(*own));
    if (IsRunning(*own)) return Occupied(*own, "a job is running");
  }
  const fs::path parent = flags.dry_run ? fs::temp_directory_path(ignored) : root;
  TROUPE_ASSIGN_OR_RETURN(request.fetched,
                          remote::FetchedRun::Fetch(*named, flags.choice.storage, parent));
  const fs::path& run = request.fetched->run();
  if (const auto saved = ListCheckpoints(*OpenFolderStore(run)); saved.ok() && saved->empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--resume ", *named, ": the run has no checkpoint; start the job anew"));
  }
  if (whole_run && !own.ok() && !fs::exists(run / run_files::kSummary, ignored))
    std::cerr << "note: " << *named
              << " has no summary; if its job still runs, this one is a branch of it\n";
  // By its lock a folder is known for a run, whose code/ the new run takes along.
  TROUPE_RETURN_IF_ERROR(LockRun(run).status());
  named = run;
  if (!flags.job_name) request.name = NameOf(run).value_or(request.name);
  return absl::OkStatus();
}

// A run goes on in its own folder unless the flags name another. A checkpoint never does, since
// that would overwrite whatever came after it.
bool ResumesInPlace(const Flags& flags, const Job& job) {
  if (!job.origin || !job.origin->whole_run) return false;
  const fs::path& run = *job.origin->run;
  std::error_code ignored;
  return (!flags.output_root || fs::equivalent(*flags.output_root, run.parent_path(), ignored)) &&
         (!flags.job_name || NameOf(run) == flags.job_name);
}

// Of those with this name that have a checkpoint. Their names sort by time.
std::optional<std::string> NewestSavedRun(const fs::path& root, const std::string& name) {
  std::optional<std::string> newest;
  std::error_code error;
  for (fs::directory_iterator entry(root, error), end; !error && entry != end;
       entry.increment(error)) {
    if (NameOf(entry->path()) != name || entry->path().string() < newest) continue;
    // A folder that cannot be read is not passed over, but reported by the resume.
    const auto saved = ListCheckpoints(*OpenFolderStore(entry->path()));
    if (!saved.ok() || !saved->empty()) newest = entry->path();
  }
  return newest;
}

// A run keeps its name, and its seed's, in a scheduler's lists.
void GoOnIn(const fs::path& run, Request& request) {
  request.in_place = run;
  request.root = run.parent_path();
  request.name = NameOf(run).value_or(request.name);
  const int64_t seed = request.job.config.seed();
  if (run.string().ends_with(absl::StrCat("-seed", seed))) request.seed = seed;
}

// A run forgets how it got to Slurm only when it is told to go elsewhere.
std::optional<std::string> SlurmFlags(const Flags& flags, const Job& job) {
  if (flags.choice.target == "slurm") return slurm::FlagsOf(flags.slurm);
  if (flags.site.target || flags.site.profile || flags.target != Target::kLocal || !job.origin ||
      !job.origin->run)
    return std::nullopt;
  const fs::path& run = *job.origin->run;
  const std::unique_ptr<Store> store = OpenFolderStore(run);
  absl::StatusOr<std::string> kept = store->Read(slurm::kFlags);
  const std::optional<remote::JobFile> sent = remote::FindJobFile(run).value_or(std::nullopt);
  if (kept.ok() || (sent && store->Exists(slurm::kSiteFlags))) {
    std::cerr << "warning: this run was on " << (sent ? remote::TargetOf(*sent) : "Slurm")
              << ", and now trains on this host; to submit it as before: "
              << slurm::ResumeCommand(run) << "\n";
  }
  return kept.ok() ? std::optional(*std::move(kept)) : std::nullopt;
}

std::optional<std::string> SiteFlags(const Flags& flags) {
  if (flags.target == Target::kRemote) return flags.target_words;
  if (flags.choice.storage.url.empty()) return std::nullopt;
  // A profile has been read into the flags of Slurm already, and only its storage is left.
  std::string text =
      flags.target == Target::kLocal ? "--target local" : slurm::FlagsOf(flags.slurm);
  const remote::Storage& storage = flags.choice.storage;
  absl::StrAppend(&text, " --storage ", ShellQuote(storage.url));
  for (const auto& [variable, key] : {std::pair("AWS_ENDPOINT_URL", "storage_endpoint"),
                                      std::pair("AWS_REGION", "storage_region")}) {
    if (flags.choice.values.contains(key) && storage.variables.contains(variable))
      absl::StrAppend(&text, " --profile-set ", key, "=",
                      ShellQuote(storage.variables.at(variable)));
  }
  return text;
}

}  // namespace

absl::StatusOr<std::vector<Request>> ReadRequests(const Flags& flags) {
  Request request;
  TROUPE_ASSIGN_OR_RETURN(request.name, JobName(flags));
  std::optional<fs::path> repo_root;
  if (flags.repo_root) {
    TROUPE_ASSIGN_OR_RETURN(repo_root, FindRepoRoot(*flags.repo_root));
  }
  if (flags.copy_code) request.repo_to_copy = repo_root;
  JobFlags job = flags.job;
  job.repo_root = repo_root;
  TROUPE_RETURN_IF_ERROR(BringHome(flags, job.resume, request));
  TROUPE_RETURN_IF_ERROR(DownloadIfInWandb("--resume", flags, job.resume));
  TROUPE_RETURN_IF_ERROR(DownloadIfInWandb("--init-from", flags, job.init_from));
  if (!flags.launcher.empty()) {
    TROUPE_ASSIGN_OR_RETURN(job.launcher, FindLauncher(flags.launcher, repo_root));
  }
  // After a requeue the run has its copy, and what --init-from names may have moved on or gone.
  job.has_initial_weights =
      flags.target == Target::kAllocation && slurm::NumberInEnvironment("SLURM_RESTART_COUNT") > 0;
  TROUPE_ASSIGN_OR_RETURN(request.job, DraftJob(job));
  const std::string& asked_root = request.job.output_root;
  request.root = flags.output_root.value_or(asked_root.empty() ? kUsualRoot : asked_root);
  if (request.job.resumes_newest && !job.resume) {
    job.resume = NewestSavedRun(request.root, request.name);
    if (job.resume) {
      TROUPE_ASSIGN_OR_RETURN(request.job, DraftJob(job));
    }
  }
  if (request.job.origin && !flags.seeds.empty()) {
    return absl::InvalidArgumentError(
        "--seeds starts new runs, but the file resumes one; add --set train.resume=false");
  }
  for (const std::string& notice : request.job.notices) std::cerr << "note: " << notice << "\n";
  for (const std::string& warning : request.job.warnings)
    std::cerr << "warning: " << warning << "\n";
  if (!request.fetched && ResumesInPlace(flags, request.job)) {
    if (!flags.dry_run) TROUPE_RETURN_IF_ERROR(remote::CheckLetGo(*request.job.origin->run));
    GoOnIn(*request.job.origin->run, request);
  } else if (!job.launcher && !flags.copy_code) {
    // The new run must outlive the old one.
    request.repo_to_copy = CopyInUse(request.job.launcher, request.job.config);
  }
  request.slurm_flags = SlurmFlags(flags, request.job);
  request.site_flags = SiteFlags(flags);
  if (flags.target != Target::kRemote) request.storage = flags.choice.storage;
  if (flags.seeds.empty()) return std::vector{std::move(request)};
  std::vector<Request> requests;
  for (const int64_t seed : flags.seeds) {
    request.seed = seed;
    request.job.config.set_seed(seed);
    requests.push_back(request);
  }
  return requests;
}

absl::Status PrepareRequests(std::span<Request> requests) {
  Job& first = requests[0].job;
  TROUPE_RETURN_IF_ERROR(Prepare(first));
  const DataConfig& data = first.config.data();
  const bool follows_seed = TrainsLanguageModel(first.config) &&
                            (first.launcher || (data.validation_size() > 0 && !data.has_seed()));
  for (Request& request : requests.subspan(1)) {
    request.job = first;
    request.job.config.set_seed(*request.seed);
    if (follows_seed) TROUPE_RETURN_IF_ERROR(Prepare(request.job));
  }
  return absl::OkStatus();
}

}  // namespace troupe
