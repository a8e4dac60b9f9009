// Deep deterministic policy gradient: a critic learns the value of actions, and the actor climbs
// it.

#include "learner/off_policy/deterministic_actor.h"
#include "learner/off_policy/off_policy.h"

namespace troupe::learner {
namespace {

class Ddpg final : public OffPolicy {
 public:
  explicit Ddpg(AlgorithmSetup& setup)
      : OffPolicy(setup),
        critic_(setup, parts_, /*count=*/1, /*weight=*/1),
        actor_(setup, parts_, *policy_) {}

 private:
  absl::Status Update(Device device, const Minibatch& batch, int64_t /*update*/,
                      Collective& collective) override {
    const auto act_next = [&](Device on) { return NextActions{actor_.TargetActions(on, batch)}; };
    TROUPE_RETURN_IF_ERROR(critic_.Fit(device, batch, collective, act_next));
    return actor_.Improve(device, batch, critic_, collective);
  }

  Critics critic_;
  DeterministicActor actor_;
};

}  // namespace

std::unique_ptr<Algorithm> MakeDdpg(AlgorithmSetup& setup) { return std::make_unique<Ddpg>(setup); }

}  // namespace troupe::learner
