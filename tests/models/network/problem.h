#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "models/network/network.h"
#include "tests/support/status.h"

namespace troupe {

// A network and a batch. Arrays have their exact sizes, so that ASan sees any overrun.
struct Problem {
  MlpSpec spec;
  int64_t rows = 0;
  uint64_t seed = 0;
  std::vector<float> parameters;
  std::vector<float> inputs;
  std::vector<float> targets;  // The loss is half the squared distance from these.
};

struct Solution {
  std::vector<float> outputs;       // From Forward.
  std::vector<float> loss_outputs;  // As Backward handed them to the loss.
  std::vector<float> gradients;
  std::vector<float> input_gradients;
};

inline std::string Describe(const Problem& problem) {
  return absl::StrCat("seed ", problem.seed, ", sizes ", absl::StrJoin(problem.spec.sizes, "-"),
                      ", activation ", problem.spec.activation, ", rows ", problem.rows);
}

inline Problem MakeProblem(const MlpSpec& spec, int64_t rows, uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto append = [&](std::vector<float>& values, int64_t count, float bound) {
    std::uniform_real_distribution<float> uniform(-bound, bound);
    values.reserve(values.size() + count);
    for (int64_t i = 0; i < count; ++i) values.push_back(uniform(random));
  };
  Problem problem;
  problem.spec = spec;
  problem.rows = rows;
  problem.seed = seed;
  for (int64_t i = 0; i < spec.layers(); ++i) {
    append(problem.parameters, (spec.sizes[i] + 1) * spec.sizes[i + 1],
           2 / std::sqrt(static_cast<float>(spec.sizes[i])));
  }
  append(problem.inputs, rows * spec.inputs(), 2);
  append(problem.targets, rows * spec.outputs(), 1);
  return problem;
}

// Sizes fall on both sides of every vector, panel and tile boundary.
inline Problem RandomProblem(uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
  const auto size = [&](int64_t most) { return 1 + below(below(2) == 0 ? 9 : most); };
  MlpSpec spec;
  spec.activation = static_cast<Activation>(below(3));
  spec.sizes.resize(2 + below(4));
  for (int64_t& width : spec.sizes) width = size(150);
  return MakeProblem(spec, size(420) - 1, seed);
}

// Results start as NaN, so that one which is left unwritten or added to shows.
inline Solution Solve(Network& network, const Problem& problem, Device device = {}) {
  const auto blank = [](const std::vector<float>& like) { return std::vector(like.size(), NAN); };
  Solution solution = {blank(problem.targets), blank(problem.targets), blank(problem.parameters),
                       blank(problem.inputs)};
  const int64_t width = problem.spec.outputs();
  const auto loss = [&](Range rows, const float* outputs, float* output_gradients) {
    for (int64_t i = 0; i < rows.size() * width; ++i) {
      solution.loss_outputs[rows.begin * width + i] = outputs[i];
      output_gradients[i] = outputs[i] - problem.targets[rows.begin * width + i];
    }
  };
  network.SetParameters(problem.parameters);
  network.Forward(device, problem.inputs.data(), problem.rows, solution.outputs.data());
  network.Backward(device, problem.inputs.data(), problem.rows, loss, solution.gradients,
                   solution.input_gradients.data());
  return solution;
}

inline Solution Solve(Backend backend, const Problem& problem, Device device = {}) {
  return Solve(*Must(MakeNetwork(problem.spec, backend)), problem, device);
}

}  // namespace troupe
