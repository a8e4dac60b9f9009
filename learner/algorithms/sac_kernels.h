#pragma once

#include <cstdint>

#include "learner/off_policy/kernels.h"
#include "models/exploration.h"

// SAC's maths for one row. It is apart from sac.cc so that nvcc can compile it.
namespace troupe::learner {

// Keeps the log-probability of a saturated action finite.
inline constexpr float kLeastSlope = 1e-6F;

// Actions tanh(mean + deviation * normal), and what their gradients will need. All but the
// log-probabilities are [row, action].
struct SacSamples {
  float* actions;
  float* offsets;  // Deviation times normal.
  float* slopes;   // Of the tanh.
  float* log_probs;
};

struct SampleSquashed : Wide {
  int columns;
  const float* outputs;
  const float* normals;
  SacSamples samples;

  TROUPE_HOST_DEVICE void operator()(int column, int64_t row) const {
    const int64_t i = row * columns + column;
    const float* mean = outputs + 2 * row * columns + column;
    const float log_std =
        Clamp(mean[columns], SquashedGaussian::kMinLogStd, SquashedGaussian::kMaxLogStd);
    const float normal = normals[i];
    const float offset = Exp(log_std) * normal;
    const Squash action(*mean + offset);
    const float so_far = samples.log_probs[row];
    samples.actions[i] = action.value;
    samples.offsets[i] = offset;
    samples.slopes[i] = action.slope;
    samples.log_probs[row] = (column == 0 ? 0 : so_far) - normal * normal / 2 - log_std -
                             Gaussian::kHalfLogTwoPi - Log(action.slope + kLeastSlope);
  }
};

// The temperature times the log-probability, less the value.
struct SacActorLoss {
  OutputTile tile;
  Verdict verdict;
  SacSamples samples;
  int64_t width;
  float share;
  const float* temperature;
  float* losses;
  float* entropies;
  float* temperatures;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    const int64_t sample = tile.first + row;
    const float alpha = *temperature;
    const float* value_slopes = verdict.Slopes(sample);
    const float* log_std = tile.outputs + (2 * row + 1) * width;
    float* d_mean = tile.d_outputs + 2 * row * width;
    for (int64_t column = 0; column < width; ++column) {
      const int64_t i = sample * width + column;
      const float slope = samples.slopes[i];
      const float d_unsquashed =
          slope * (2 * alpha * samples.actions[i] / (slope + kLeastSlope) - value_slopes[column]);
      const bool clamped = log_std[column] < SquashedGaussian::kMinLogStd ||
                           log_std[column] > SquashedGaussian::kMaxLogStd;
      d_mean[column] = d_unsquashed * share;
      d_mean[width + column] = clamped ? 0 : (d_unsquashed * samples.offsets[i] - alpha) * share;
    }
    losses[sample] = alpha * samples.log_probs[sample] - verdict.Value(sample);
    entropies[sample] = -samples.log_probs[sample];
    temperatures[sample] = alpha;
  }
};

// Runs as one row. The loss is the log-temperature times the entropy beyond its target.
struct TemperatureGradient {
  float target_entropy;  // Times this rank's part of the minibatch.
  float* gradient;       // Holds this rank's part of the mean log-probability.

  TROUPE_HOST_DEVICE void operator()(int64_t /*row*/) const {
    *gradient = -*gradient - target_entropy;
  }
};

// Runs as one row.
struct UpdateTemperature {
  const float* log_temperature;
  float* temperature;

  TROUPE_HOST_DEVICE void operator()(int64_t /*row*/) const {
    *temperature = Exp(*log_temperature);
  }
};

}  // namespace troupe::learner
