#include "tools/job/sizes.h"

#include <algorithm>

#include "learner/off_policy/replay_shape.h"
#include "runtime/base/status.h"
#include "runtime/config/budget.h"
#include "runtime/data/fragment.h"
#include "runtime/protocol/limits.h"

namespace troupe {
namespace {

int64_t BatchBytes(const Config& config, const wire::Spaces& spaces) {
  return config.env().num_envs() * FragmentBytesPerEnv(spaces, config.algorithm().steps_per_env());
}

// `keys` are two of those that make a batch large.
absl::Status CheckBatchBytes(const LoadedConfig& loaded, int64_t batch_bytes,
                             std::pair<std::string_view, std::string_view> keys) {
  const Config& config = loaded.config;
  const int64_t versions = config.train().max_lag() + 1;
  if (batch_bytes > kMaxDataMessageBytes) {
    return loaded.Error(keys.first,
                        absl::StrCat("a batch takes up to ", batch_bytes,
                                     " bytes, and the limit is 1 GiB; lower it or ", keys.second));
  }
  if (versions * batch_bytes > config.train().max_queue_bytes()) {
    const bool set = loaded.origins.contains("train.max_queue_bytes");
    return loaded.Error(
        set ? "train.max_queue_bytes" : "train.max_lag",
        absl::StrCat("train.max_lag + 1 = ", versions, " batches take up to ",
                     versions * batch_bytes, " bytes, but train.max_queue_bytes is ",
                     config.train().max_queue_bytes(), "; raise it, or lower train.max_lag, ",
                     keys.first, " or ", keys.second));
  }
  return absl::OkStatus();
}

// A token and its log-probability take four bytes each. Prompts count only as far as they are
// limited, since the model's own limit says nothing of them.
int64_t TextBatchBytes(const Config& config) {
  int64_t tokens = config.generation().max_new_tokens();
  if (config.model().max_length() > 0) tokens = std::min(tokens, config.model().max_length());
  return BatchSize(config) * (8 * tokens + 16) +
         SourceCount(config) * (4 * config.data().max_prompt_tokens() + 16);
}

}  // namespace

absl::Status CheckSizes(const LoadedConfig& loaded, const wire::Spaces& spaces,
                        const NetworkSpec& actor) {
  const Config& config = loaded.config;
  const int64_t versions = config.train().max_lag() + 1;
  TROUPE_RETURN_IF_ERROR(CheckBatchBytes(loaded, BatchBytes(config, spaces),
                                         {"env.num_envs", "algorithm.steps_per_env"}));
  if (const absl::Status replay = learner::CheckReplayBytes(config, spaces); !replay.ok()) {
    return loaded.Error("replay.max_bytes", replay.message());
  }
  if (versions * actor.ParameterCount() * int64_t{sizeof(float)} > kMaxDataMessageBytes) {
    return loaded.Error(actor.script != nullptr ? "model.actor_module" : "model.hidden_sizes",
                        absl::StrCat("train.max_lag + 1 = ", versions,
                                     " versions of the actor take over 1 GiB; lower either"));
  }
  return absl::OkStatus();
}

absl::Status CheckTextSizes(const Job& job) {
  return CheckBatchBytes(job.source, TextBatchBytes(job.config),
                         {"algorithm.prompts_per_batch", "generation.max_new_tokens"});
}

int64_t ReplicaBytes(const Config& config, const wire::Spaces& spaces, const Networks& networks) {
  constexpr int64_t kProgramBytes = 512 << 20;
  const int64_t versions = config.train().max_lag() + 1;
  const int64_t parameters =
      std::max(networks.actor.ParameterCount(),
               networks.critic.IsMlp() ? 0 : networks.critic.ParameterCount());
  int64_t floats = (64 + 8 * versions) * parameters + 16 * BatchSize(config);
  // Autograd's activations, and TorchScript's compiler.
  if (!networks.actor.IsMlp() || !networks.critic.IsMlp()) floats += kProgramBytes / 4;
  if (config.model().backend() == "libtorch") {
    for (const int64_t width : config.model().hidden_sizes())
      floats += 4 * width * BatchSize(config);
  }
  // A learner may hold two replays while it is sent one. Neither outgrows the job.
  int64_t replay_bytes = 0;
  if (IsOffPolicy(config)) {
    const learner::ReplayShape replay(config, spaces);
    const int64_t batches =
        std::min(FinalVersion(config), CeilDiv(replay.capacity, BatchSize(config)));
    replay_bytes = 2 * (batches * BatchSize(config) + 2 * replay.chunk_rows) * replay.row_bytes();
    floats += 64 * parameters + 8 * config.algorithm().minibatch_size() * replay.width();
  }
  return kProgramBytes + replay_bytes + (3 + versions) * BatchBytes(config, spaces) +
         floats * int64_t{sizeof(float)};
}

}  // namespace troupe
