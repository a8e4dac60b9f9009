#pragma once

#include <cstdint>

#include "models/distributions.h"
#include "runtime/base/random.h"
#include "runtime/device/exp_log.h"

// How an off-policy algorithm acts on one row of its actor's outputs. Mode is the deterministic
// action, Sample the one that explores, and Any a uniformly random one. Vectors are in [-1, 1].
namespace troupe {

// The chance that a step of the job takes a uniformly random action.
struct RandomActions {
  int64_t job_envs;
  int64_t warmup;  // It is 1 for this many steps.
  double first;    // Otherwise it goes from `first` to `last` over `span` steps.
  double last;
  double span;

  TROUPE_HOST_DEVICE double Chance(int64_t job_step) const {
    if (job_step < warmup) return 1;
    const auto step = static_cast<double>(job_step);
    return step < span ? first + (last - first) * step / span : last;
  }
};

// The outputs are the values of the choices.
struct Greedy {
  int64_t outputs;

  TROUPE_HOST_DEVICE int64_t action_size() const { return 1; }

  TROUPE_HOST_DEVICE void Mode(const float* values, float* action) const {
    Categorical{outputs}.Mode(values, action);
  }
  TROUPE_HOST_DEVICE void Sample(const float* values, Random& /*random*/, float* action) const {
    Mode(values, action);
  }
  TROUPE_HOST_DEVICE void Any(Random& random, float* action) const {
    *action = static_cast<float>(random.Below(static_cast<uint32_t>(outputs)));
  }
};

// The outputs are an action before it is squashed.
struct Deterministic {
  int64_t outputs;
  float noise;

  TROUPE_HOST_DEVICE int64_t action_size() const { return outputs; }

  TROUPE_HOST_DEVICE void Mode(const float* output, float* action) const {
    for (int64_t i = 0; i < outputs; ++i) action[i] = Squash(output[i]).value;
  }
  TROUPE_HOST_DEVICE void Sample(const float* output, Random& random, float* action) const {
    for (int64_t i = 0; i < outputs; ++i) {
      action[i] = Clamp(Squash(output[i]).value + noise * random.Normal(), -1, 1);
    }
  }
  TROUPE_HOST_DEVICE void Any(Random& random, float* action) const {
    for (int64_t i = 0; i < outputs; ++i) action[i] = static_cast<float>(random.Uniform(-1, 1));
  }
};

// The outputs are the means and then the log standard deviations of an action before it is
// squashed.
struct SquashedGaussian {
  static constexpr float kMinLogStd = -20;
  static constexpr float kMaxLogStd = 2;

  int64_t outputs;

  TROUPE_HOST_DEVICE int64_t action_size() const { return outputs / 2; }

  TROUPE_HOST_DEVICE void Mode(const float* output, float* action) const {
    Deterministic{action_size(), 0}.Mode(output, action);
  }
  TROUPE_HOST_DEVICE void Sample(const float* output, Random& random, float* action) const {
    for (int64_t i = 0; i < action_size(); ++i) {
      const float deviation = Exp(Clamp(output[action_size() + i], kMinLogStd, kMaxLogStd));
      action[i] = Squash(output[i] + deviation * random.Normal()).value;
    }
  }
  TROUPE_HOST_DEVICE void Any(Random& random, float* action) const {
    Deterministic{action_size(), 0}.Any(random, action);
  }
};

}  // namespace troupe
