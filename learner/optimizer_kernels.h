#pragma once

#include <cmath>
#include <cstdint>

#include "runtime/device/kernel.h"

namespace troupe::learner {

// All that changes from one optimiser step to the next. It lives on the device, so that no step
// waits for the host, and no graph holds a stale copy.
struct AdamState {
  double learning_rate;
  int64_t steps;

  // For this iteration.
  int64_t applied;
  double norms;

  // For this step.
  int32_t skip;
  float gradient_scale;
  float step_size;        // With the first moment's bias correction.
  float root_correction;  // The second moment's.
};

// Runs as one row. Every rank has the same gradient, so all skip or none does.
struct PlanAdamStep {
  static constexpr double kRateFactor = 1.5;
  static constexpr double kMinAdaptiveRate = 1e-5;
  static constexpr double kMaxAdaptiveRate = 1e-2;

  double beta1;  // These two are for the bias corrections, which 0 turns off.
  double beta2;
  double max_norm;
  double target_kl;  // 0 unless the rate adapts to it.
  const double* squares;
  int64_t groups;
  const float* kl;
  AdamState* state;

  TROUPE_HOST_DEVICE void operator()(int64_t /*row*/) const {
    double total = 0;
    for (int64_t i = 0; i < groups; ++i) total += squares[i];
    const double norm = std::sqrt(total);
    state->skip = std::isfinite(norm) ? 0 : 1;
    if (state->skip != 0) return;
    double& rate = state->learning_rate;
    // Before an iteration's first step, any KL is only a rollout's different rounding.
    if (target_kl > 0 && state->applied > 0 && *kl > 0) {
      if (*kl > 2 * target_kl && rate > kMinAdaptiveRate) {
        rate = std::fmax(kMinAdaptiveRate, rate / kRateFactor);
      } else if (*kl < target_kl / 2 && rate < kMaxAdaptiveRate) {
        rate = std::fmin(kMaxAdaptiveRate, rate * kRateFactor);
      }
    }
    ++state->applied;
    state->norms += norm;
    const auto steps = static_cast<double>(++state->steps);
    state->gradient_scale =
        static_cast<float>(max_norm > 0 && norm > max_norm ? max_norm / norm : 1);
    state->step_size = static_cast<float>(rate / (1 - std::pow(beta1, steps)));
    state->root_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(beta2, steps)));
  }
};

struct AdamStep : Wide {
  float beta1;
  float beta2;
  float epsilon;
  const AdamState* state;
  const float* gradients;
  float* first;
  float* second;
  float* parameters;

  TROUPE_HOST_DEVICE void operator()(int64_t i) const {
    if (state->skip != 0) return;
    const float gradient = gradients[i] * state->gradient_scale;
    const float m = Flush(beta1 * first[i] + (1 - beta1) * gradient);
    const float v = Flush(beta2 * second[i] + (1 - beta2) * gradient * gradient);
    const float move = state->step_size * m / (std::sqrt(v) * state->root_correction + epsilon);
    first[i] = m;
    second[i] = v;
    parameters[i] -= move;
  }

  // A dead unit's moments would decay into denormal numbers, which some CPUs take 100 times longer
  // over.
  TROUPE_HOST_DEVICE static float Flush(float x) { return std::abs(x) < 1e-30F ? 0 : x; }
};

}  // namespace troupe::learner
