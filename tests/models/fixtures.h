#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "models/policy.h"
#include "runtime/config/config.h"
#include "tests/support/status.h"

namespace troupe {

// As --set takes them. Later ones win.
using Settings = std::vector<std::string>;

// A job of 7 environments x 20 steps with small networks, changed by `settings` and then `more`.
inline Config SmallConfigOf(const std::string& algorithm, const Settings& settings = {},
                            const Settings& more = {}) {
  Settings small = {"seed=11",
                    "env.num_envs=7",
                    "algorithm.name=" + algorithm,
                    "algorithm.steps_per_env=20",
                    "model.hidden_sizes=[12, 9]",
                    "train.total_iterations=8"};
  if (algorithm != "a2c") small.emplace_back("algorithm.minibatch_size=50");
  if (algorithm == "ppo") small.emplace_back("algorithm.epochs=3");
  std::vector<Override> overrides;
  for (const Settings* group : {&std::as_const(small), &settings, &more}) {
    for (const std::string& setting : *group) overrides.push_back(Must(ParseSetFlag(setting)));
  }
  return Must(LoadConfig("test", "", overrides)).config;
}

inline Config SmallConfig(const Settings& settings = {}, const Settings& more = {}) {
  return SmallConfigOf("ppo", settings, more);
}

// Five observations, and either four choices or three continuous actions with unequal bounds.
inline wire::Spaces SmallSpaces(bool continuous) {
  wire::Spaces spaces;
  spaces.set_observation_size(5);
  spaces.set_action_choices(continuous ? 0 : 4);
  for (int i = 0; continuous && i < 3; ++i) {
    spaces.add_action_low(-1.0F - i);
    spaces.add_action_high(0.5F + i);
  }
  return spaces;
}

// Rows of five, whose columns have different means and scales.
inline std::vector<float> OffCentreRows(int64_t rows, Random& random) {
  std::vector<float> values;
  for (int64_t row = 0; row < rows; ++row) {
    for (const float scale : {3.0F, -1.0F, 0.5F, -0.2F, 0.05F}) {
      values.push_back(scale * (2 + random.Normal()));
    }
  }
  return values;
}

// A new policy is nearly uniform and has equal deviations, which would hide mistakes.
inline void Perturb(Policy& policy, uint64_t seed, float scale = 0.2F) {
  Random random(seed, Purpose::kInitialWeights, 99, 0);
  for (float& parameter : policy.parameters()) parameter += scale * random.Normal();
  policy.Refresh();
}

// Every tensor's elements, by name. Equal tables mean equal bits, but for the sign of a zero.
using Table = std::map<std::string, std::vector<double>>;

inline Table TableOf(const Tensors& tensors) {
  Table table;
  for (const wire::Tensor& tensor : tensors) {
    const auto read = [&]<typename T>(T /*type*/) {
      const auto* first = reinterpret_cast<const T*>(BytesOf(tensor).data());
      const std::span values(first, BytesOf(tensor).size() / sizeof(T));
      table[tensor.name()].assign(values.begin(), values.end());
    };
    if (tensor.dtype() == wire::F32) read(float{});
    if (tensor.dtype() == wire::F64) read(double{});
    if (tensor.dtype() == wire::I64) read(int64_t{});
    if (tensor.dtype() == wire::U8) read(uint8_t{});
  }
  return table;
}

// Rounding errors scale with the terms of a sum, for which the largest result stands in.
inline testing::AssertionResult Close(std::span<const double> actual,
                                      std::span<const double> expected, double tolerance,
                                      double least_scale = 0) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the sizes differ";
  double scale = least_scale;
  for (const double value : expected) scale = std::max(scale, std::abs(value));
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::abs(actual[i] - expected[i]) <= tolerance * scale) continue;
    return testing::AssertionFailure()
           << "element " << i << " is " << actual[i] << ", not " << expected[i] << ": off by "
           << (actual[i] - expected[i]) / scale << " of the scale";
  }
  return testing::AssertionSuccess();
}

}  // namespace troupe
