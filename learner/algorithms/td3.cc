// Twin delayed DDPG. Against DDPG's overestimates it takes the lower of two critics, adds noise to
// the target's actions, and steps the actor less often than the critics.

#include "learner/algorithms/td3_kernels.h"
#include "learner/off_policy/deterministic_actor.h"
#include "learner/off_policy/off_policy.h"

namespace troupe::learner {
namespace {

class Td3 final : public OffPolicy {
 public:
  explicit Td3(AlgorithmSetup& setup)
      : OffPolicy(setup),
        critics_(setup, parts_, /*count=*/2, /*weight=*/1),
        actor_(setup, parts_, *policy_) {}

 private:
  absl::Status Update(Device device, const Minibatch& batch, int64_t update,
                      Collective& collective) override {
    const AlgorithmConfig& td3 = config_.algorithm();
    const auto act_next = [&](Device on) {
      const int64_t width = policy_->spec().outputs();
      const int64_t size = batch.rows * width;
      float* normals = normals_.Get(on, 2 * size);
      float* actions = actor_.TargetActions(on, batch);
      ForEach(on, size, DrawNormals{{}, batch, width, normals});
      ForEach(on, size,
              SmoothActions{{},
                            static_cast<float>(td3.target_noise()),
                            static_cast<float>(td3.target_noise_clip()),
                            normals + size,
                            actions});
      return NextActions{actions};
    };
    TROUPE_RETURN_IF_ERROR(critics_.Fit(device, batch, collective, act_next));
    if ((update + 1) % td3.actor_delay() != 0) return absl::OkStatus();
    return actor_.Improve(device, batch, critics_, collective);
  }

  Critics critics_;
  DeterministicActor actor_;
  Scratch<float> normals_;
};

}  // namespace

std::unique_ptr<Algorithm> MakeTd3(AlgorithmSetup& setup) { return std::make_unique<Td3>(setup); }

}  // namespace troupe::learner
