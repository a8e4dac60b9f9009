#include "rollout/examiner.h"

#include "runtime/config/budget.h"
#include "runtime/store/checkpoint.h"

namespace troupe::rollout {
namespace {

constexpr int kMaxTries = 3;

}  // namespace

absl::StatusOr<wire::Scores> Examiner::Run(const Examine& examine) {
  pulse_.Beat();
  const std::string folder = CheckpointFolder(examine.checkpoint.version);
  absl::StatusOr<Checkpoint> read = ReadCheckpoint(store_, folder, {kPolicyPrefix, &pulse_});
  if (!read.ok()) return absl::DataLossError(read.status().message());
  if (FromWire(read->manifest.shard.stamp()) != examine.checkpoint) {
    return absl::DataLossError(store_.Describe(folder) + " has been replaced");
  }
  const auto weights = std::make_shared<const wire::Weights>(PolicyOf(*std::move(read)));
  // DataLoss from here on is a Python worker that died, and another may not.
  for (int tries = 1;; ++tries) {
    absl::StatusOr<wire::Scores> scores =
        actor_.Run({.pulse = &pulse_}, Evaluate{weights, {0, EvalEpisodes(config_)}, 1});
    if (!absl::IsDataLoss(scores.status()) || tries == kMaxTries) return scores;
  }
}

}  // namespace troupe::rollout
