#include "learner/algorithms/algorithm.h"

#include "absl/log/check.h"
#include "learner/off_policy/replay_shape.h"
#include "models/mlp.h"

namespace troupe::learner {

absl::StatusOr<std::unique_ptr<Algorithm>> MakeAlgorithm(const Config& config,
                                                         const wire::Spaces& spaces,
                                                         Stream* stream) {
  TROUPE_RETURN_IF_ERROR(CheckReplayBytes(config, spaces));
  AlgorithmSetup setup{config, spaces, stream, nullptr};
  TROUPE_ASSIGN_OR_RETURN(setup.policy, Policy::Create(config, spaces, stream));
  const std::string_view name = config.algorithm().name();
  if (name == "a2c") return MakeA2c(setup);
  if (name == "sac") return MakeSac(setup);
  if (name == "td3") return MakeTd3(setup);
  if (name == "ddpg") return MakeDdpg(setup);
  if (name == "dqn") return MakeDqn(setup);
  return MakePpo(setup);
}

std::unique_ptr<Network> AlgorithmSetup::MakeNetwork(const MlpSpec& spec) const {
  auto network = troupe::MakeNetwork(spec, BackendOf(config.model(), stream != nullptr), stream);
  CHECK_OK(network);
  return *std::move(network);
}

}  // namespace troupe::learner
