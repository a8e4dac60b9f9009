#include "rollout/examiner.h"

#include "runtime/config/budget.h"
#include "runtime/store/checkpoint.h"

namespace troupe::rollout {

absl::StatusOr<wire::Scores> Examiner::Run(const Examine& examine) {
  pulse_.Beat();
  const std::string folder = CheckpointFolder(examine.checkpoint.version);
  absl::StatusOr<Checkpoint> read = ReadCheckpoint(store_, folder, {kPolicyPrefix, &pulse_});
  if (!read.ok()) return absl::DataLossError(read.status().message());
  if (FromWire(read->manifest.shard.stamp()) != examine.checkpoint) {
    return absl::DataLossError(store_.Describe(folder) + " has been replaced");
  }
  const auto weights = std::make_shared<const wire::Weights>(PolicyOf(*std::move(read)));
  return actor_.Run({.pulse = &pulse_}, Evaluate{weights, {0, EvalEpisodes(config_)}, 1});
}

}  // namespace troupe::rollout
