#include "tools/job/job.h"

#include "runtime/config/budget.h"
#include "runtime/config/config.h"
#include "runtime/config/cosmos.h"
#include "runtime/config/text.h"
#include "runtime/config/to_toml.h"
#include "runtime/store/run_files.h"
#include "tools/job/checks.h"
#include "tools/job/code_copy.h"
#include "tools/job/default_config.h"
#include "tools/job/initial.h"
#include "tools/job/launcher.h"
#include "tools/job/networks.h"
#include "tools/job/paths.h"
#include "tools/job/prepare.h"
#include "tools/job/python_environment.h"

namespace troupe {
namespace {

absl::StatusOr<std::vector<Override>> OverridesOf(const JobFlags& flags) {
  std::vector<Override> overrides;
  for (const std::string& assignment : flags.assignments) {
    TROUPE_ASSIGN_OR_RETURN(overrides.emplace_back(), ParseSetFlag(assignment));
  }
  for (const auto& [role, count] :
       {std::pair("policy", flags.policy_replicas), std::pair("rollout", flags.rollout_replicas)}) {
    if (!count) continue;
    overrides.push_back({absl::StrCat(role, ".parallelism.n_init_replicas"), *count,
                         absl::StrCat("--n-", role, "-replicas ", Printable(*count))});
  }
  if (flags.init_from) {
    overrides.push_back({"train.init_from", config_internal::StringText(*flags.init_from),
                         "--init-from " + Printable(*flags.init_from, 1024)});
  }
  return overrides;
}

// Fills in the job's source, and whatever else a Cosmos-RL file says. Returns the run or checkpoint
// that such a file asks to resume, or nothing.
absl::StatusOr<std::string> LoadSource(const std::string& name, std::string_view text,
                                       const CosmosLaunch& launch, const JobFlags& flags,
                                       Job& job) {
  TROUPE_ASSIGN_OR_RETURN(std::optional<CosmosJob> cosmos, ReadCosmosJob(name, text, launch));
  if (cosmos) {
    job.source = std::move(cosmos->loaded);
    job.objection = cosmos->objection;
    job.notices = cosmos->notices;
    job.colocated = cosmos->colocated;
    job.output_root = cosmos->output_dir;
    job.resumes_newest = cosmos->resumes_newest;
  } else {
    TROUPE_ASSIGN_OR_RETURN(job.source, LoadConfig(name, text, launch.overrides));
  }
  TROUPE_RETURN_IF_ERROR(ResolvePaths(name, flags.repo_root, job.source));
  TROUPE_RETURN_IF_ERROR(LocateEnvironment(name, flags, job));
  return cosmos ? cosmos->resume_path : "";
}

absl::Status CheckLength(const LoadedConfig& loaded, const Origin& origin) {
  const Config& config = loaded.config;
  const int64_t final_version = FinalVersion(config);
  if (final_version >= origin.iteration()) return absl::OkStatus();
  const bool by_steps =
      final_version == CeilDiv(config.train().total_env_steps(), BatchSize(config));
  return loaded.Error(
      final_version == config.train().total_iterations() ? "train.total_iterations"
      : by_steps                                         ? "train.total_env_steps"
                                                         : "data.epochs",
      absl::StrCat("it ends the job at iteration ", final_version, ", but the checkpoint is at ",
                   origin.iteration(), " (", origin.manifest.env_steps,
                   TrainsLanguageModel(config) ? " completions" : " steps", "); raise it"));
}

absl::Status LoadResumed(const JobFlags& flags, std::span<const Override> overrides, Job& job) {
  TROUPE_ASSIGN_OR_RETURN(job.origin, FindOrigin("--resume", *flags.resume));
  const Origin& origin = *job.origin;
  if (!job.launcher && origin.run) {
    TROUPE_ASSIGN_OR_RETURN(job.launcher, ReadLauncher(*OpenFolderStore(*origin.run)));
    if (job.launcher) FollowCopy(*origin.run, *job.launcher);
  }
  std::string name = "the checkpoint's config";
  std::string text = origin.manifest.config;
  TROUPE_ASSIGN_OR_RETURN(const LoadedConfig saved, LoadConfig(name, text));
  if (flags.config_path || origin.whole_run) {
    name = flags.config_path ? Locate(*flags.config_path)
                             : (*origin.run / run_files::kConfig).string();
    TROUPE_ASSIGN_OR_RETURN(text, ReadConfigFile(name));
  } else if (!origin.run) {
    // It may be another user's, whose project must not get this job's results unasked.
    Config own = saved.config;
    own.clear_wandb();
    text = ToToml(own);
  }
  TROUPE_RETURN_IF_ERROR(
      LoadSource(name, text, {overrides, job.launcher.has_value(), &saved.config}, flags, job)
          .status());
  if (!TrainsLanguageModel(job.source.config)) TROUPE_RETURN_IF_ERROR(job.objection);
  InheritPreparation(saved.config, job.source.config);
  RecallModules(origin, job.source);
  TROUPE_RETURN_IF_ERROR(CheckResumable(saved.config, job.source));
  return CheckLength(job.source, origin);
}

// The embedded config sets keys that only PPO reads.
bool NamesAnotherAlgorithm(const Override& change) {
  return change.key == "algorithm.name" && change.value.find("ppo") == std::string::npos;
}

absl::Status LoadNew(const JobFlags& flags, std::span<const Override> overrides, Job& job) {
  std::string name = "configs/ppo/cartpole.toml";
  std::string text(kDefaultConfig);
  if (flags.config_path) {
    name = Locate(*flags.config_path);
    TROUPE_ASSIGN_OR_RETURN(text, ReadConfigFile(name));
  } else if (std::ranges::any_of(overrides, NamesAnotherAlgorithm)) {
    name = "the defaults";
    text.clear();
  }
  JobFlags resuming = flags;
  TROUPE_ASSIGN_OR_RETURN(
      resuming.resume, LoadSource(name, text, {overrides, job.launcher.has_value()}, flags, job));
  // In a file that was copied from a run, they are those of that run's environment.
  if (Config& config = job.source.config; config.env().has_spaces())
    config.mutable_env()->clear_spaces();
  if (resuming.resume->empty() || !job.objection.ok()) return absl::OkStatus();
  // The checkpoint need not be on the host that plans the job.
  Job resumed = job;
  job.objection = Annotate(LoadResumed(resuming, overrides, resumed), name + ": train.resume");
  if (job.objection.ok()) job = std::move(resumed);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Job> DraftJob(const JobFlags& flags) {
  TROUPE_ASSIGN_OR_RETURN(const std::vector<Override> overrides, OverridesOf(flags));
  Job job;
  job.launcher = flags.launcher;
  TROUPE_RETURN_IF_ERROR(flags.resume ? LoadResumed(flags, overrides, job)
                                      : LoadNew(flags, overrides, job));
  if (!job.origin) TROUPE_RETURN_IF_ERROR(ReadModules(job.source));
  if (!job.source.config.train().init_from().empty() && !job.origin && !flags.has_initial_weights) {
    TROUPE_RETURN_IF_ERROR(ReadInitialWeights(job));
  }
  job.config = job.source.config;
  if (job.objection.ok()) TROUPE_RETURN_IF_ERROR(CheckJob(job));
  TROUPE_RETURN_IF_ERROR(FitInitialWeights(job));
  return job;
}

absl::StatusOr<Job> ResolveJob(const JobFlags& flags) {
  TROUPE_ASSIGN_OR_RETURN(Job job, DraftJob(flags));
  TROUPE_RETURN_IF_ERROR(job.objection);
  return job;
}

}  // namespace troupe
