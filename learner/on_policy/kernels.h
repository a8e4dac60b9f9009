#pragma once

#include <cmath>
#include <cstdint>

#include "learner/optimizer_kernels.h"
#include "models/distributions.h"
#include "runtime/device/math.h"

// The maths for one sample that PPO and A2C share. It is apart so that nvcc can compile it.
namespace troupe::learner {

// Means over a minibatch. They follow the gradients in one buffer, and share their all-reduce.
enum Statistic : uint8_t { kPolicyLoss, kValueLoss, kEntropy, kKl, kClipFraction, kStatistics };

enum class NonFinite : uint8_t { kNeither, kActor, kCritic };

// What an iteration's steps add up, on the device.
struct StepTotals {
  NonFinite culprit;  // On this rank, in the last step that was skipped.
  double sums[kStatistics];
};

struct GatherRows {
  int64_t width;
  const int32_t* samples;
  const float* from;
  float* to;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    for (int64_t i = 0; i < width; ++i) to[row * width + i] = from[samples[row] * width + i];
  }
};

struct ScatterValues {
  const int64_t* samples;
  const float* from;
  float* to;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const { to[samples[row]] = from[row]; }
};

struct ShiftAndScale {
  float mean;
  float scale;
  float* values;

  TROUPE_HOST_DEVICE void operator()(int64_t i) const { values[i] = (values[i] - mean) * scale; }
};

template <typename Distribution>
struct CorrectLag {
  Distribution distribution;
  float cap;
  const float* outputs;
  const float* actions;
  const float* behaviour;
  float* proximal;
  float* importance;

  TROUPE_HOST_DEVICE void operator()(int64_t i) const {
    proximal[i] = distribution.LogProb(outputs + i * distribution.outputs,
                                       actions + i * distribution.action_size());
    importance[i] = Clamp(std::exp(proximal[i] - behaviour[i]), 0, cap);
  }
};

// Some rows of one minibatch on one rank, with a network's outputs for them.
struct Tile {
  const int32_t* samples;  // Maps the minibatch's rows into the batch's arrays.
  int64_t rows;            // Of the minibatch.
  float share;             // Of one sample in the job's minibatch.
  float* statistics;       // [statistic, row]
  int64_t first = 0;
  const float* outputs = nullptr;
  float* d_outputs = nullptr;

  TROUPE_HOST_DEVICE float& statistic(Statistic which, int64_t row) const {
    return statistics[which * rows + first + row];
  }
};

// What a policy's loss reads, by sample of the batch.
struct PolicySamples {
  float entropy_weight;
  const float* actions;
  const float* advantages;
  const float* proximal_log_probs;
  const float* importance;  // Null for 1.
  int64_t deviations;       // The policy's learned ones, if any.
  float* d_log_std;         // [row of the minibatch, deviation]

  TROUPE_HOST_DEVICE float weight(int64_t sample) const {
    return importance == nullptr ? 1 : importance[sample];
  }
};

// `objective(tile, row, samples, sample, log_prob)` notes one sample's loss in the tile's
// statistics, and returns its derivative by the log-probability. This adds the entropy bonus.
template <typename Distribution, typename Objective>
struct PolicyLoss {
  Tile tile;
  Distribution distribution;
  Objective objective;
  PolicySamples samples;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    const int64_t i = tile.samples[tile.first + row];
    const auto loss = [&](float log_prob, float entropy) {
      tile.statistic(kEntropy, row) = entropy;
      return Sensitivity{.log_prob = objective(tile, row, samples, i, log_prob) * tile.share,
                         .entropy = -samples.entropy_weight * tile.share};
    };
    distribution.Differentiate(tile.outputs + row * distribution.outputs,
                               samples.actions + i * distribution.action_size(), loss,
                               tile.d_outputs + row * distribution.outputs,
                               samples.d_log_std + (tile.first + row) * samples.deviations);
  }
};

// The squared error or, if it is larger, that of the value held near its old estimate.
struct ValueLoss {
  Tile tile;
  float clip;
  float weight;
  const float* old_values;
  const float* returns;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    const int64_t i = tile.samples[tile.first + row];
    const float error = tile.outputs[row] - returns[i];
    const float move = tile.outputs[row] - old_values[i];
    const float held_error = old_values[i] + Clamp(move, -clip, clip) - returns[i];
    const bool clipped =
        clip > 0 && std::abs(move) > clip && std::abs(held_error) > std::abs(error);
    tile.statistic(kValueLoss, row) = clipped ? held_error * held_error : error * error;
    tile.d_outputs[row] = clipped ? 0 : 2 * error * weight * tile.share;
  }
};

// Runs as one row, after the optimiser's step.
struct TallyStep {
  const AdamState* adam;
  const double* own_squares;  // Of this rank's gradients: the actor's, then the critic's.
  const float* statistics;
  StepTotals* totals;

  TROUPE_HOST_DEVICE void operator()(int64_t /*row*/) const {
    if (adam->skip == 0) {
      for (int i = 0; i < kStatistics; ++i) totals->sums[i] += statistics[i];
    } else {
      totals->culprit = !std::isfinite(own_squares[0])   ? NonFinite::kActor
                        : !std::isfinite(own_squares[1]) ? NonFinite::kCritic
                                                         : NonFinite::kNeither;
    }
  }
};

}  // namespace troupe::learner
