// Proximal policy optimisation: several passes over each batch, in minibatches, with the policy
// held near the one that the iteration started from.

#include "learner/algorithms/ppo_kernels.h"
#include "learner/on_policy/minibatches.h"
#include "learner/on_policy/on_policy.h"
#include "runtime/config/algorithms.h"

namespace troupe::learner {
namespace {

class Ppo final : public OnPolicy {
 public:
  explicit Ppo(AlgorithmSetup& setup)
      : OnPolicy(setup, Optimizer::Rule::kAdam, kStatistics),
        minibatches_(config_.seed(), MinibatchCount(config_), config_.algorithm().steps_per_env(),
                     config_.env().num_envs()),
        clip_(setup.stream, 1) {}

 private:
  absl::Status Optimise(Device device, const Trajectories& batch, int64_t version,
                        Collective& collective) override {
    const AlgorithmConfig& ppo = config_.algorithm();
    clip_.host()[0] = static_cast<float>(
        ppo.clip() * (ppo.clip_schedule() == "linear" ? Remaining(config_, version) : 1));
    clip_.Upload();

    for (int64_t epoch = 0; epoch < ppo.epochs(); ++epoch) {
      minibatches_.Deal(version * ppo.epochs() + epoch, batch.envs);
      const int32_t* dealt = dealt_.Put(device, minibatches_.samples());
      for (int64_t minibatch = 0; minibatch < minibatches_.count(); ++minibatch) {
        const size_t rows = minibatches_.Samples(minibatch).size();
        const int32_t* samples = std::exchange(dealt, dealt + rows);
        if (device.stream != nullptr) {
          int32_t* fixed = samples_.Get(device, batch.samples());
          device.Copy(fixed, samples, rows * sizeof(int32_t));
          samples = fixed;
        }
        TROUPE_RETURN_IF_ERROR(
            Step(device, {samples, rows}, minibatches_.JobSize(minibatch), collective));
      }
    }
    return absl::OkStatus();
  }

  void LaunchPolicyLoss(Device device, int64_t rows, const Tile& tile,
                        const PolicySamples& samples) const override {
    policy_->WithDistribution([&]<typename Distribution>(const Distribution& distribution) {
      ForEach(device, rows, PpoLoss<Distribution>{tile, distribution, {clip_.device()}, samples});
    });
  }

  Minibatches minibatches_;
  Mirror<float> clip_;
  Scratch<int32_t> dealt_;
  Scratch<int32_t> samples_;
};

}  // namespace

std::unique_ptr<Algorithm> MakePpo(AlgorithmSetup& setup) { return std::make_unique<Ppo>(setup); }

}  // namespace troupe::learner
