// Soft actor-critic. The value includes the policy's entropy, at a temperature that is learned, and
// is the lower of two critics'.

#include <cmath>

#include "learner/algorithms/sac_kernels.h"
#include "learner/off_policy/critics.h"
#include "learner/off_policy/off_policy.h"

namespace troupe::learner {
namespace {

// It is learned as its logarithm, which keeps it positive.
class Temperature final : public Part {
 public:
  Temperature(const AlgorithmSetup& setup, Parts& parts)
      : Part(parts),
        stream_(setup.stream),
        first_(setup.config.algorithm().temperature()),
        logarithm_(stream_, 1),
        value_(stream_, 1) {}

  // On the device. Call OnStep after changing the logarithm.
  std::span<float> logarithm() { return {logarithm_.device(), 1}; }
  const float* value() const { return value_.data(); }
  void OnStep() {
    ForEach({.stream = stream_}, 1, UpdateTemperature{logarithm_.device(), value_.data()});
  }

  void Initialize() override { logarithm_.host()[0] = static_cast<float>(std::log(first_)); }
  void AddViews(TensorViews& views) override {
    views.Add("log_temperature", {}, logarithm_.host().data());
  }
  void Refresh() override {
    logarithm_.Upload();
    OnStep();
  }
  void StartDownload() override { logarithm_.StartDownload(); }

 private:
  Stream* const stream_;
  const double first_;
  Mirror<float> logarithm_;
  const Buffer<float> value_;
};

class Sac final : public OffPolicy {
 public:
  explicit Sac(AlgorithmSetup& setup)
      : OffPolicy(setup),
        width_(ActionSize(setup.spaces)),
        critics_(setup, parts_, /*count=*/2, /*weight=*/0.5),
        temperature_(setup, parts_),
        descent_(setup, parts_, "actor", {policy_->device_parameters(), temperature_.logarithm()},
                 {"loss/policy", "policy/entropy", "policy/temperature"}) {}

 private:
  absl::Status Update(Device device, const Minibatch& batch, int64_t /*update*/,
                      Collective& collective) override {
    // The actor does not change before its own step, so one pass serves both losses.
    const int64_t size = batch.rows * width_;
    const SacSamples samples{
        room_.actions.Get(device, 2 * size), room_.offsets.Get(device, 2 * size),
        room_.slopes.Get(device, 2 * size), room_.log_probs.Get(device, 2 * batch.rows)};
    TROUPE_RETURN_IF_ERROR(critics_.Fit(device, batch, collective, [&](Device on) {
      Sample(on, batch, samples);
      return NextActions{samples.actions + size, samples.log_probs + batch.rows,
                         temperature_.value()};
    }));

    const auto differentiate = [&](Device on) {
      DifferentiateActor(on, batch, samples);
      DifferentiateTemperature(on, batch, samples);
    };
    return descent_.Step(device, batch, collective, differentiate, [&](Device on) {
      policy_->OnStep();
      temperature_.OnStep();
      critics_.MoveTargets(on);
    });
  }

  // Draws an action in every row's observation, and then in every row's next.
  void Sample(Device device, const Minibatch& batch, const SacSamples& samples) {
    const int64_t rows = 2 * batch.rows;
    float* outputs = room_.outputs.Get(device, rows * 2 * width_);
    float* normals = room_.normals.Get(device, rows * width_);
    policy_->actor().Forward(device, batch.observations, rows, outputs);
    ForEach(device, batch.rows * width_, DrawNormals{{}, batch, width_, normals});
    ForEach(device, rows, SampleSquashed{{}, static_cast<int>(width_), outputs, normals, samples});
  }

  void DifferentiateActor(Device device, const Minibatch& batch, const SacSamples& samples) {
    const Verdict verdict = critics_.Judge(device, batch, samples.actions, 2);
    const auto loss = [&](const OutputTile& tile) {
      return SacActorLoss{tile,
                          verdict,
                          samples,
                          width_,
                          batch.share,
                          temperature_.value(),
                          descent_.statistic(0),
                          descent_.statistic(1),
                          descent_.statistic(2)};
    };
    Backward(device, policy_->actor(), batch.observations, batch.rows, loss, descent_.gradients(0));
  }

  // A fixed temperature keeps a gradient of 0, at which Adam leaves it alone.
  void DifferentiateTemperature(Device device, const Minibatch& batch, const SacSamples& samples) {
    const AlgorithmConfig& sac = config_.algorithm();
    if (!sac.learn_temperature()) return;
    const auto target = static_cast<float>(sac.has_target_entropy() ? sac.target_entropy()
                                                                    : -static_cast<double>(width_));
    float* gradient = descent_.gradients(1).data();
    sums_.Columns(device, {samples.log_probs, 1, batch.rows, 0, 1}, batch.share, gradient);
    ForEach(device, 1,
            TemperatureGradient{target * batch.share * static_cast<float>(batch.rows), gradient});
  }

  const int64_t width_;  // Of an action.
  Critics critics_;
  Temperature temperature_;
  Descent descent_;  // Of the actor and the temperature.
  Sums sums_;
  struct {
    Scratch<float> outputs, normals, actions, offsets, slopes, log_probs;
  } room_;
};

}  // namespace

std::unique_ptr<Algorithm> MakeSac(AlgorithmSetup& setup) { return std::make_unique<Sac>(setup); }

}  // namespace troupe::learner
