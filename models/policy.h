#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "models/distributions.h"
#include "models/network/network.h"
#include "models/normalizer.h"
#include "proto/config.pb.h"
#include "proto/wire.pb.h"

namespace troupe {

// The random streams of one step's actions: row i draws from (seed, purpose, first_index + i,
// step).
struct ActionNoise {
  uint64_t seed;
  Purpose purpose;
  int64_t first_index;
  int64_t step;
};

// Everything between a raw observation and an action. Learners train it; rollouts load its weights.
class Policy {
 public:
  static absl::StatusOr<std::unique_ptr<Policy>> Create(const ModelConfig& model,
                                                        const wire::Spaces& spaces);
  Policy(const ModelConfig& model, wire::Spaces spaces, MlpSpec spec,
         std::unique_ptr<Network> actor);

  // ---- Acting ----

  // Changes nothing unless the weights pass their checksums and fit.
  absl::Status Load(const wire::Weights& weights);

  // Samples, or with no noise takes the most likely actions.
  void Act(Device device, const float* observations, int64_t rows,
           const std::optional<ActionNoise>& noise, float* actions, float* log_probs);

  // The actions as the environment takes them.
  void ClipActions(Device device, const float* actions, int64_t rows, float* clipped) const;

  // ---- Learning ----

  void Initialize(uint64_t seed);

  // Sealed, and with no stamp.
  wire::Weights Export();

  // The actor's, then the log standard deviations. Call Refresh after changing them.
  std::span<float> parameters() { return parameters_; }
  int64_t actor_parameter_count() const { return spec_.ParameterCount(); }
  void Refresh();

  Network& actor() { return *actor_; }
  Normalizer* normalizer() { return normalizer_ ? &*normalizer_ : nullptr; }

  // What the networks take: `observations` itself, or normalised into `buffer`.
  const float* Inputs(Device device, const float* observations, int64_t rows,
                      std::vector<float>& buffer) const;

  // Calls use(distribution) with the Categorical or the Gaussian.
  template <typename Use>
  void WithDistribution(Use use) const {
    if (spaces_.action_choices() > 0) return use(Categorical{spec_.outputs()});
    use(Gaussian{spec_.outputs(), &parameters_[actor_parameter_count()], inverse_std_.data()});
  }

 private:
  TensorViews Views();

  const wire::Spaces spaces_;
  const MlpSpec spec_;
  const double initial_std_;
  const std::unique_ptr<Network> actor_;
  std::optional<Normalizer> normalizer_;
  std::vector<float> inverse_std_;
  std::vector<float> parameters_;
  std::vector<float> inputs_;
  std::vector<float> outputs_;
};

}  // namespace troupe
