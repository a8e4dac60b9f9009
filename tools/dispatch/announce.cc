#include "tools/dispatch/announce.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/ascii.h"
#include "learner/off_policy/replay_shape.h"
#include "rollout/python/description.h"
#include "runtime/config/budget.h"
#include "runtime/config/ranks.h"
#include "tools/job/display.h"
#include "tools/job/prepare.h"
#include "tools/job/run_folder.h"

namespace troupe {
namespace {

namespace fs = std::filesystem;

std::string DescribeWork(const Config& config) {
  const std::string samples = WithCommas(FinalVersion(config) * BatchSize(config));
  if (!TrainsLanguageModel(config))
    return absl::StrCat(config.env().id(), " for ", samples, " steps");
  if (!IsPrepared(config)) return config.model().name_or_path();
  return absl::StrCat(config.model().name_or_path(), " for ", samples, " completions of ",
                      WithCommas(config.data().train_prompts()), " prompts");
}

std::string DescribeRanks(const Config& config) {
  const int policy = PlaceOf(config, wire::POLICY).ranks();
  const int rollout = PlaceOf(config, wire::ROLLOUT).ranks();
  return policy + rollout == 2 ? "" : absl::StrCat("of ", policy, " and ", rollout, " ranks ");
}

// replay.max_bytes soon cuts the replay short with images.
void NoteShortReplay(const Config& config) {
  const auto description = python::RecordedDescription(config);
  if (!description || !IsOffPolicy(config)) return;
  const learner::ReplayShape replay(config, description->spaces);
  const int64_t wanted =
      std::min(config.replay().max_steps(), FinalVersion(config) * BatchSize(config));
  if (replay.capacity >= wanted) return;
  std::cerr << "note: at " << WithCommas(replay.row_bytes()) << " bytes a step, the replay holds "
            << WithCommas(replay.capacity) << " steps, not " << WithCommas(wanted)
            << "; raise replay.max_bytes for more"
            << (config.checkpoint().replay() ? ". Each checkpoint, and so each evaluation, writes "
                                               "it all unless checkpoint.replay is false\n"
                                             : "\n");
}

}  // namespace

void Announce(const Job& job, std::string_view devices, const fs::path& run) {
  if (const absl::Status linked = LinkLatest(run); !linked.ok()) {
    std::cerr << "warning: " << linked.message() << "\n";
  }
  const Config& config = job.config;
  std::cerr << absl::AsciiStrToUpper(config.algorithm().name()) << " on " << DescribeWork(config)
            << ", with " << config.policy().parallelism().n_init_replicas() << " policy and "
            << config.rollout().parallelism().n_init_replicas() << " rollout replicas "
            << DescribeRanks(config) << devices << "\nRun: " << run.string() << "\n";
  NoteShortReplay(config);
  if (job.initial)
    std::cerr << "Starting from the weights of " << config.train().init_from() << "\n";
  if (!job.origin) return;
  std::cerr << "Resuming from iteration " << job.origin->iteration() << "\n";
  if (job.origin->iteration() < FinalVersion(config)) return;
  const auto note = [](std::string_view key, int64_t limit, int64_t reached) {
    if (limit == 0 || limit > reached) return;
    std::cerr << key << " = " << limit
              << " is reached, so the job only evaluates; to train on, raise it with --set\n";
  };
  note("train.total_iterations", config.train().total_iterations(), job.origin->iteration());
  note("train.total_env_steps", config.train().total_env_steps(), job.origin->manifest.env_steps);
  if (!TrainsLanguageModel(config)) return;
  note("data.epochs", config.data().epochs(),
       job.origin->iteration() * SourceCount(config) / config.data().train_prompts());
}

}  // namespace troupe
