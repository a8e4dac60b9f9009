#pragma once

#include <cmath>
#include <cstdint>

#include "learner/off_policy/minibatch.h"
#include "learner/optimizer_kernels.h"
#include "runtime/base/random.h"
#include "runtime/device/exp_log.h"

// The maths that off-policy algorithms share. It is apart so that nvcc can compile it.
namespace troupe::learner {

// Some rows of a Minibatch, with a network's outputs for them.
struct OutputTile {
  int64_t first;
  const float* outputs;
  float* d_outputs;
};

// For each element of the minibatch's actions, two independent normal numbers: one to go with the
// observation, and one with the next.
struct DrawNormals : Wide {
  Minibatch batch;
  int64_t width;
  float* normals;  // [2, row, width]

  TROUPE_HOST_DEVICE void operator()(int64_t i) const {
    Random random(batch.seed, Purpose::kUpdateNoise, batch.first * width + i, *batch.update);
    const auto uniform = [&] {
      return (static_cast<float>(static_cast<int32_t>(random.Bits() >> 9)) + 0.5F) * 0x1p-23F;
    };
    const float radius = std::sqrt(-2 * Log(uniform()));
    const SinCos angle(static_cast<float>(2 * kPi) * uniform());
    normals[i] = radius * angle.cos;
    normals[batch.rows * width + i] = radius * angle.sin;
  }
};

struct MoveTowards : Wide {
  float tau;
  const float* source;
  float* target;

  TROUPE_HOST_DEVICE void operator()(int64_t i) const {
    target[i] = (1 - tau) * target[i] + tau * source[i];
  }
};

// Runs as one row for each statistic, after the optimiser's step.
struct AddStatistics {
  const AdamState* adam;
  const float* statistics;
  double* totals;

  TROUPE_HOST_DEVICE void operator()(int64_t i) const {
    if (adam->skip == 0) totals[i] += statistics[i];
  }
};

// ---- Critics of actions ----

struct JoinRows {
  int64_t left_width;
  int64_t right_width;
  const float* left;
  const float* right;
  float* joined;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    float* to = joined + row * (left_width + right_width);
    for (int64_t i = 0; i < left_width; ++i) to[i] = left[row * left_width + i];
    for (int64_t i = 0; i < right_width; ++i) to[left_width + i] = right[row * right_width + i];
  }
};

// What the policy would do after each row. With log-probabilities, its entropy is part of the
// value.
struct NextActions {
  const float* actions;
  const float* log_probs = nullptr;
  const float* temperature = nullptr;
};

struct CriticTargets {
  Minibatch batch;
  NextActions next;
  int64_t critics;
  const float* next_values;  // [critic, row]
  float* targets;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    const float last = next_values[(critics - 1) * batch.rows + row];
    float value = next_values[row] < last ? next_values[row] : last;
    if (next.log_probs != nullptr) value -= *next.temperature * next.log_probs[row];
    targets[row] = batch.Target(row, value);
  }
};

// One critic's squared error. The first writes the statistics, and a second adds to its loss.
struct CriticLoss {
  OutputTile tile;
  int64_t critic;
  float weight;
  float share;
  const float* targets;
  float* losses;
  float* values;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    const int64_t i = tile.first + row;
    const float error = tile.outputs[row] - targets[i];
    tile.d_outputs[row] = 2 * weight * error * share;
    losses[i] = (critic == 0 ? 0 : losses[i]) + weight * error * error;
    if (critic == 0) values[i] = tile.outputs[row];
  }
};

// Makes a backward pass give each value's own slopes.
struct KeepValues {
  OutputTile tile;
  float* values;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    values[tile.first + row] = tile.outputs[row];
    tile.d_outputs[row] = 1;
  }
};

// What one or two critics make of the policy's actions. The lower value counts.
struct Verdict {
  int64_t critics;
  int64_t rows;
  int64_t inputs;
  int64_t first_action;  // Among the inputs.
  const float* values;   // [critic, row]
  const float* slopes;   // [critic, row, input]

  TROUPE_HOST_DEVICE float Value(int64_t row) const { return values[Lower(row)]; }
  // The value's derivatives by the action.
  TROUPE_HOST_DEVICE const float* Slopes(int64_t row) const {
    return slopes + Lower(row) * inputs + first_action;
  }

 private:
  TROUPE_HOST_DEVICE int64_t Lower(int64_t row) const {
    const int64_t last = (critics - 1) * rows + row;
    return row + (last - row) * static_cast<int64_t>(values[last] < values[row]);
  }
};

// ---- Deterministic actors ----

struct SquashActions : Wide {
  float* actions;

  TROUPE_HOST_DEVICE void operator()(int64_t i) const { actions[i] = Squash(actions[i]).value; }
};

// Minus the value of the action.
struct DeterministicLoss {
  OutputTile tile;
  Verdict verdict;
  int64_t width;
  float share;
  float* losses;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    const float* slopes = verdict.Slopes(tile.first + row);
    for (int64_t i = 0; i < width; ++i) {
      const int64_t output = row * width + i;
      tile.d_outputs[output] = -slopes[i] * Squash(tile.outputs[output]).slope * share;
    }
    losses[tile.first + row] = -verdict.Value(tile.first + row);
  }
};

}  // namespace troupe::learner
