#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include "runtime/base/random.h"
#include "runtime/device/host_device.h"

// A task is one environment as a plain struct: its fields are its state, which checkpoints hold as
// they lie in memory, and it has
//
//   static constexpr TaskShape kShape;
//   void Reset(Random&);
//   Outcome Step(const float* action);
//   void Observe(float* observation) const;
//
// TaskEnvironments adds the time limit, resets and vectorisation.
namespace troupe {

struct TaskShape {
  int64_t observation_size;
  int64_t max_steps;
  // Either a number of choices, or one continuous action within plus or minus a bound.
  int64_t action_choices = 0;
  float action_bound = 0;
};

struct Outcome {
  double reward;
  bool terminated;
};

inline constexpr double kPi = std::numbers::pi;

TROUPE_HOST_DEVICE inline double Clamp(double x, double low, double high) {
  if (x < low) return low;
  return x > high ? high : x;
}

// Into [-pi, pi).
TROUPE_HOST_DEVICE inline double WrapAngle(double angle) {
  return angle - 2 * kPi * std::floor((angle + kPi) / (2 * kPi));
}

template <typename... Values>
TROUPE_HOST_DEVICE void WriteFloats(float* out, Values... values) {
  ((*out++ = static_cast<float>(values)), ...);
}

}  // namespace troupe
