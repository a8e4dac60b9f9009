#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "rollout/envs/task_environments.h"

namespace troupe {

// Counts up to a random goal, which is before, at or past the time limit. A random tag tells its
// episodes apart.
struct Counter {
  static constexpr TaskShape kShape{.observation_size = 3, .max_steps = 5, .action_choices = 2};

  double count;
  double goal;
  double tag;

  void Reset(Random& random) { *this = {0, 1.0 + random.Below(7), random.Uniform()}; }
  Outcome Step(const float* action) {
    ++count;
    return {10 * count + *action, count == goal};
  }
  void Observe(float* out) const { WriteFloats(out, count, goal, tag); }
};

// Pays 1 for ever, but for its time limit, which it does not show.
struct Treadmill {
  static constexpr TaskShape kShape{.observation_size = 1, .max_steps = 4, .action_choices = 2};

  double scenery;

  void Reset(Random& random) { scenery = random.Uniform(-1, 1); }
  static Outcome Step(const float* /*action*/) { return {1, false}; }
  void Observe(float* out) const { WriteFloats(out, scenery); }
};

// Runs after each step, and may change what the step wrote.
using StepHook = std::function<void(Range envs, int64_t step, const StepBuffers& buffers)>;

inline EnvironmentKind WithHook(EnvironmentKind kind, const StepHook& hook) {
  class Hooked final : public Environments {
   public:
    Hooked(std::unique_ptr<Environments> inner, Range envs, StepHook hook)
        : inner_(std::move(inner)), envs_(envs), hook_(std::move(hook)) {}

    void Reset(Device device) override { inner_->Reset(device); }
    void Observe(Device device, float* out) const override { inner_->Observe(device, out); }
    void Step(Device device, int64_t step, const StepBuffers& buffers) override {
      inner_->Step(device, step, buffers);
      hook_(envs_, step, buffers);
    }
    std::span<std::byte> state() override { return inner_->state(); }

   private:
    std::unique_ptr<Environments> inner_;
    Range envs_;
    StepHook hook_;
  };
  kind.make = [make = kind.make, hook](const EnvironmentKeys& keys) {
    return std::make_unique<Hooked>(make(keys), keys.indices, hook);
  };
  return kind;
}

}  // namespace troupe
