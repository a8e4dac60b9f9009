#pragma once

#include <cmath>
#include <cstdint>

#include "rollout/envs/step_buffers.h"
#include "runtime/device/kernel.h"
#include "runtime/device/math.h"

// What terms are made of. All of a managed task's state is columns: a float for each environment.
namespace troupe::managed {

inline constexpr int kMaxWidth = 32;

template <typename T>
struct PerColumn {
  TROUPE_HOST_DEVICE T operator[](int column) const { return at[column]; }

  T at[kMaxWidth] = {};
};
using Columns = PerColumn<float*>;
using Numbers = PerColumn<float>;

// Columns that lie one after another.
struct Block {
  TROUPE_HOST_DEVICE float* operator[](int column) const { return first + column * stride; }

  float* first;
  int64_t stride;
};

// One term's random streams: one for each environment, step and column.
struct Draws {
  TROUPE_HOST_DEVICE Random For(int column, int64_t row) const {
    return {keys.seed, keys.purpose, static_cast<uint64_t>(shared ? 0 : keys.first + row),
            static_cast<uint64_t>(*now), term + column};
  }

  EnvironmentKeys keys;
  const int64_t* now;
  uint32_t term;
  bool shared = false;  // By all the environments.
};

// ---- Moving data ----

struct Fill : Wide {
  const uint8_t* mask;
  int columns;
  Numbers values;
  Columns to;

  TROUPE_HOST_DEVICE void operator()(int c, int64_t row) const { to[c][row] = values[c]; }
};

// Clips, and then scales and shifts.
struct Affine : Wide {
  const uint8_t* mask;
  int columns;
  Columns from;
  Columns to;
  Numbers scale;
  Numbers shift;
  float low = -INFINITY;
  float high = INFINITY;

  TROUPE_HOST_DEVICE void operator()(int c, int64_t row) const {
    to[c][row] = Clamp(from[c][row], low, high) * scale[c] + shift[c];
  }
};

// These two move columns from and to a part of each row of a row-major table.
struct ReadRows {
  int columns;
  const float* table;
  int64_t width;
  Block to;

  TROUPE_HOST_DEVICE void operator()(int c, int64_t row) const {
    to[c][row] = table[row * width + c];
  }
};

struct WriteRows {
  const uint8_t* mask;
  int columns;
  Block from;
  float* table;
  int64_t width;

  TROUPE_HOST_DEVICE void operator()(int c, int64_t row) const {
    table[row * width + c] = from[c][row];
  }
};

// Marks the first rows, and clears the rest.
struct FillMask {
  int64_t marked;
  uint8_t* to;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const { to[row] = row < marked ? 1 : 0; }
};

struct MarkIds {
  const int64_t* ids;
  int64_t rows;
  uint8_t* to;

  TROUPE_HOST_DEVICE void operator()(int64_t i) const {
    if (ids[i] >= 0 && ids[i] < rows) to[ids[i]] = 1;
  }
};

// ---- Observations and actions ----

enum class Modifier : uint8_t { kWrap, kAbs, kSquare, kSin, kCos };

struct Modify {
  const uint8_t* mask;
  int columns;
  Modifier modifier;
  Block values;

  TROUPE_HOST_DEVICE void operator()(int c, int64_t row) const {
    float& x = values[c][row];
    if (modifier == Modifier::kWrap) x = WrapAngle(x);
    if (modifier == Modifier::kAbs) x = std::abs(x);
    if (modifier == Modifier::kSquare) x *= x;
    if (modifier == Modifier::kSin) x = Sin(x);
    if (modifier == Modifier::kCos) x = Cos(x);
  }
};

struct AddNoise {
  const uint8_t* mask;
  int columns;
  bool gaussian;
  Numbers amount;
  Draws draws;
  Block values;

  TROUPE_HOST_DEVICE void operator()(int c, int64_t row) const {
    Random random = draws.For(c, row);
    values[c][row] +=
        amount[c] * (gaussian ? random.Normal() : static_cast<float>(random.Uniform(-1, 1)));
  }
};

// The history runs from oldest to newest. An episode's first sample fills it.
struct PushHistory : Wide {
  const uint8_t* mask;
  int columns;  // Of the whole history.
  int width;
  const float* age;
  Block sample;
  Block history;

  TROUPE_HOST_DEVICE void operator()(int c, int64_t row) const {
    const float* newest = sample[c % width];
    const float* newer = c + width < columns ? history[c + width] : newest;
    const float fresh = newest[row];
    const float kept = newer[row];
    history[c][row] = age[row] == 0 ? fresh : kept;
  }
};

// A spring and a damper towards each target.
struct DriveJoints : Wide {
  int columns;
  Numbers stiffness;
  Numbers damping;
  Block targets;
  Columns positions;
  Columns velocities;
  Columns efforts;

  TROUPE_HOST_DEVICE void operator()(int c, int64_t row) const {
    efforts[c][row] =
        stiffness[c] * (targets[c][row] - positions[c][row]) - damping[c] * velocities[c][row];
  }
};

// ---- Rewards and ends ----

// Sums |values - targets|, or the squares.
struct Distance : Wide {
  int columns;
  bool squared;
  bool wrap;
  Columns values;
  Columns targets;
  float* to;

  TROUPE_HOST_DEVICE void operator()(int c, int64_t row) const {
    const float plain = values[c][row] - targets[c][row];
    const float error = wrap ? WrapAngle(plain) : plain;
    const float before = to[row];
    to[row] = (c == 0 ? 0 : before) + (squared ? error * error : std::abs(error));
  }
};

enum class Curve : uint8_t { kLinear, kRoot, kBell };

// Adds weight x curve(value) x dt to a step's total and an episode's sum.
struct Accumulate : Wide {
  Curve curve;
  float sharpness;  // Of a bell.
  float dt;
  const float* value;
  const float* weight;
  float* total;
  float* sum;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    float x = value[row];
    if (curve == Curve::kRoot) x = std::sqrt(x);
    if (curve == Curve::kBell) x = std::exp(-x * sharpness);
    x *= weight[row] * dt;
    total[row] += x;
    sum[row] += x;
  }
};

// Sets a term's own flag, and the step's, where a value has left its bounds.
struct FlagOutside : Wide {
  int columns;
  Numbers low;
  Numbers high;
  Columns values;
  float* own;
  float* any;

  TROUPE_HOST_DEVICE void operator()(int c, int64_t row) const {
    const float x = values[c][row];
    const float before = own[row];
    const float others = any[row];
    const float outside = Clamp(x, low[c], high[c]) == x ? 0 : 1;
    own[row] = c > 0 && before > outside ? before : outside;
    any[row] = others > outside ? others : outside;
  }
};

struct CloseStep : Wide {
  const float* reward;
  const float* terminated;
  const float* truncated;
  float* total;
  StepBuffers io;
  uint8_t* ended;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    const uint8_t failed = terminated[row] > 0 ? 1 : 0;
    const uint8_t timed_out = truncated[row] > 0 ? 1 : 0;
    total[row] += reward[row];
    io.rewards[row] = reward[row];
    io.terminated[row] = failed;
    io.truncated[row] = timed_out;
    ended[row] = failed | timed_out;
  }
};

struct ReportEpisode {
  const uint8_t* mask;
  const float* value;
  const float* divisor;
  float scale;
  float* table;
  int64_t width;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    table[row * width] = value[row] * scale / divisor[row];
  }
};

// ---- Commands, events and curricula ----

enum class Operation : uint8_t { kSet, kOffset, kScale, kAdd };

// Draws from [low, high], as `spread` widens or narrows that about its middle.
struct Randomise {
  const uint8_t* mask;
  int columns;
  Operation operation;
  Numbers low;
  Numbers high;
  Numbers defaults;
  const float* spread;
  Draws draws;
  Columns to;
  float zero_share = 0;  // The chance that all of a row's draws are 0.
  float least = -INFINITY;

  TROUPE_HOST_DEVICE void operator()(int c, int64_t row) const {
    const auto unit = static_cast<float>(draws.For(c, row).Uniform(-1, 1));
    float x = (low[c] + high[c]) / 2 + unit * spread[row] * (high[c] - low[c]) / 2;
    if (zero_share > 0 && draws.For(kMaxWidth, row).Uniform() < zero_share) x = 0;
    if (operation == Operation::kOffset) x += defaults[c];
    if (operation == Operation::kScale) x *= defaults[c];
    if (operation == Operation::kAdd) x += to[c][row];
    to[c][row] = x < least ? least : x;
  }
};

// One row of a schedule, which takes effect when an episode is `step` steps old.
struct Cue {
  int columns;
  float step;
  const float* age;
  Numbers values;
  Columns to;

  TROUPE_HOST_DEVICE void operator()(int c, int64_t row) const {
    if (age[row] == step) to[c][row] = values[c];
  }
};

// The timer is in steps.
struct CountDown : Wide {
  float* timer;
  uint8_t* due;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    due[row] = (timer[row] -= 1) < 0.5F ? 1 : 0;
  }
};

// Lets a reset through only when `steps` have passed since the last that it let through.
struct CoolDown {
  const uint8_t* resetting;
  float steps;
  float* timer;
  uint8_t* due;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    due[row] = resetting[row] != 0 && timer[row] < 0.5F ? 1 : 0;
    if (due[row] != 0) timer[row] = steps;
  }
};

struct Ramp {
  const uint8_t* mask;
  const int64_t* now;
  double begin;
  double end;
  float from;
  float to;
  float* parameter;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    const double done = *now >= end ? 1 : *now <= begin ? 0 : (*now - begin) / (end - begin);
    parameter[row] = static_cast<float>(from + done * (to - from));
  }
};

// One level on after an episode whose score reached the threshold, and one back after any other.
struct Promote {
  const uint8_t* mask;
  const float* age;
  const float* score;
  float threshold;
  float stride;
  float low;
  float high;
  float* parameter;

  TROUPE_HOST_DEVICE void operator()(int64_t row) const {
    if (age[row] == 0) return;
    parameter[row] =
        Clamp(parameter[row] + (score[row] >= threshold ? stride : -stride), low, high);
  }
};

}  // namespace troupe::managed
