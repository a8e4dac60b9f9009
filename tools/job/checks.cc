#include "tools/job/checks.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_join.h"
#include "models/language/split.h"
#include "models/mlp.h"
#include "models/network/backend.h"
#include "models/policy.h"
#include "rollout/envs/environments.h"
#include "runtime/config/budget.h"
#include "runtime/config/carried.h"
#include "runtime/config/ranks.h"
#include "tools/job/networks.h"
#include "tools/job/placement.h"
#include "tools/job/prepare.h"
#include "tools/job/sizes.h"

namespace troupe {
namespace {

// config.proto states the same bound on model.max_length.
constexpr int64_t kMaxLength = 1 << 24;

absl::Status CheckBackendKeys(const LoadedConfig& loaded) {
  const Config& config = loaded.config;
  const ModelConfig& model = config.model();
  const bool on_gpu = DemandOf(config, wire::POLICY, false).on_gpus ||
                      DemandOf(config, wire::ROLLOUT, false).on_gpus;
  if (on_gpu && model.backend() == "fused") {
    return loaded.Error("model.backend",
                        R"(the fused back end runs only on the CPU; use "auto" with CUDA)");
  }
  if (model.precision() == "bfloat16" && BackendOf(model, false) != Backend::kLibTorch) {
    return loaded.Error("model.precision",
                        R"(only LibTorch has bfloat16; set model.backend to "auto")");
  }
  const absl::Status backend = CheckBackend(BackendOf(model, false));
  return backend.ok() ? backend : loaded.Error("model.backend", backend.message());
}

absl::Status FindObjection(const LoadedConfig& loaded) {
  const Config& config = loaded.config;
  const bool language = TrainsLanguageModel(config);
  for (const auto& [name, role] :
       {std::pair("policy", &config.policy()), std::pair("rollout", &config.rollout())}) {
    for (const auto& [key, size] :
         {std::pair("tp_size", role->parallelism().tp_size()),
          std::pair("dp_shard_size", role->parallelism().dp_shard_size())}) {
      if (size == 1 || language) continue;
      return loaded.Error(
          absl::StrCat(name, ".parallelism.", key),
          absl::StrCat("an MLP cannot be split over ", size, " ranks; set it to 1, and raise ",
                       name, ".parallelism.n_init_replicas for more processes"));
    }
  }
  if (config.rollout().parallelism().dp_shard_size() == 1) return absl::OkStatus();
  return loaded.Error("rollout.parallelism.dp_shard_size",
                      "a rollout has no training state to shard; set it to 1, and raise "
                      "rollout.parallelism.tp_size for memory, or n_init_replicas for speed");
}

// A prompt's completions are made by one rollout, and learned from by one shard.
void WarnOfIdleRanks(Job& job) {
  const Config& config = job.config;
  const ParallelismConfig& policy = config.policy().parallelism();
  const int64_t prompts = config.algorithm().prompts_per_batch();
  for (const auto& [takers, what] :
       {std::pair(policy.n_init_replicas() * policy.dp_shard_size(),
                  policy.dp_shard_size() > 1 ? "shards of the learners" : "learners"),
        std::pair(config.rollout().parallelism().n_init_replicas(), "rollouts")}) {
    if (prompts >= takers) continue;
    job.warnings.push_back(absl::StrCat("algorithm.prompts_per_batch = ", prompts, " leaves ",
                                        takers - prompts, " of the ", takers, " ", what,
                                        " with no prompt; enlarge the batch to use them all"));
  }
}

absl::Status CheckLanguageJob(Job& job) {
  TROUPE_RETURN_IF_ERROR(CheckTextSizes(job));
  job.objection = FindObjection(job.source);
  WarnOfIdleRanks(job);
  // A folder can be judged with no Python and no download.
  const std::string folder = CarriedPath(job.config.model().name_or_path());
  if (std::error_code ignored;
      folder.starts_with('/') && std::filesystem::exists(folder + "/config.json", ignored)) {
    job.objection.Update(FitToModel(folder, job));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckJob(Job& job) {
  const LoadedConfig& loaded = job.source;
  if (TrainsLanguageModel(job.config)) return CheckLanguageJob(job);
  // What depends on a Python environment's spaces is checked once they are found.
  if (!IsPrepared(job.config) && job.config.task_size() == 0) {
    job.objection = FindObjection(loaded);
    return CheckBackendKeys(loaded);
  }
  TROUPE_ASSIGN_OR_RETURN(const EnvironmentKind kind, EnvironmentOf(loaded));
  TROUPE_RETURN_IF_ERROR(CheckBackendKeys(loaded));
  if (const auto head = HeadOf(job.config, kind.spaces); !head.ok()) {
    return loaded.Error("algorithm.name", head.status().message());
  }
  TROUPE_ASSIGN_OR_RETURN(const Networks networks, FitNetworks(loaded, kind.spaces));
  TROUPE_RETURN_IF_ERROR(CheckSizes(loaded, kind.spaces, networks.actor));
  // A managed task's own time limit, which is at most this, ends its episodes.
  if (job.config.task_size() > 0 && !loaded.origins.contains("eval.max_episode_steps"))
    job.config.mutable_eval()->set_max_episode_steps(1 << 22);
  // Nothing says how much memory a simulator takes.
  if (!IsPythonEnvironment(job.config))
    job.replica_bytes = ReplicaBytes(job.config, kind.spaces, networks);
  job.objection = FindObjection(loaded);
  return absl::OkStatus();
}

absl::Status FitToModel(const std::string& folder, Job& job) {
  const absl::StatusOr<language::Architecture> model = language::ReadArchitecture(folder);
  if (!model.ok()) return job.source.Error("model.name_or_path", model.status().message());
  const int64_t asked = job.config.model().max_length();
  if (asked > model->max_positions) {
    return job.source.Error("model.max_length",
                            absl::StrCat(asked, " is over the model's own limit of ",
                                         model->max_positions, " tokens; lower it"));
  }
  const int64_t length = asked > 0 ? asked : std::min(model->max_positions, kMaxLength);
  if (job.config.data().max_prompt_tokens() >= length) {
    return job.source.Error("data.max_prompt_tokens",
                            absl::StrCat("it leaves none of the model's ", length,
                                         " tokens for a completion; lower it"));
  }
  job.config.mutable_model()->set_max_length(length);
  return SplitModel(*model, job);
}

absl::Status SplitModel(language::Architecture model, Job& job) {
  std::vector<std::string> lines;
  for (const wire::Role role : {wire::POLICY, wire::ROLLOUT}) {
    if (DemandOf(job.config, role, false).replicas == 0) continue;
    const absl::Status fit =
        language::CheckTensorSize(model, PlaceOf(job.config, role).tensor_size);
    if (fit.ok()) continue;
    lines.emplace_back(
        job.source.Error(RoleName(role) + ".parallelism.tp_size", fit.message()).message());
  }
  if (!lines.empty()) return absl::InvalidArgumentError(absl::StrJoin(lines, "\n"));
  job.model = std::move(model);
  return absl::OkStatus();
}

}  // namespace troupe
