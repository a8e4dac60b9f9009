// Advantage actor-critic: one RMSprop step along the policy gradient of each whole batch.

#include <numeric>
#include <vector>

#include "learner/algorithms/a2c_kernels.h"
#include "learner/on_policy/on_policy.h"

namespace troupe::learner {
namespace {

class A2c final : public OnPolicy {
 public:
  // The policy has not moved before its one step, so there is no KL to report, nor anything after.
  explicit A2c(AlgorithmSetup& setup) : OnPolicy(setup, Optimizer::Rule::kRmsProp, kKl) {}

 private:
  absl::Status Optimise(Device device, const Trajectories& batch, int64_t /*version*/,
                        Collective& collective) override {
    all_.resize(batch.samples());
    std::iota(all_.begin(), all_.end(), 0);
    return Step(device, {samples_.Put(device, all_), all_.size()},
                batch.steps * config_.env().num_envs(), collective);
  }

  void LaunchPolicyLoss(Device device, int64_t rows, const Tile& tile,
                        const PolicySamples& samples) const override {
    policy_->WithDistribution([&]<typename Distribution>(const Distribution& distribution) {
      ForEach(device, rows, A2cLoss<Distribution>{tile, distribution, {}, samples});
    });
  }

  std::vector<int32_t> all_;
  Scratch<int32_t> samples_;
};

}  // namespace

std::unique_ptr<Algorithm> MakeA2c(AlgorithmSetup& setup) { return std::make_unique<A2c>(setup); }

}  // namespace troupe::learner
