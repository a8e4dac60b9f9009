// Times both Network back ends on the shapes that the benchmark workloads use.

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "benchmark/benchmark.h"
#include "hwy/targets.h"
#include "models/network/network.h"

namespace troupe {
namespace {

// A backward step includes SetParameters, as it does in training.
enum class Step : uint8_t { kSetParameters, kForward, kBackward };

struct Case {
  Step step;
  MlpSpec spec;
  int64_t rows = 0;
  int threads = 1;
};

struct Engine {
  std::string name;
  Backend backend;
  int64_t disabled_targets = 0;
};

std::vector<float> RandomFloats(int64_t count, float deviation) {
  std::mt19937 random(count);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

// Counts the matrix products alone, and no gradient for the inputs.
double Flops(const Case& c) {
  int64_t products = 0;
  for (int64_t i = 0; i < c.spec.layers(); ++i) {
    const int64_t backward_passes = i == 0 ? 2 : 3;
    products +=
        c.spec.sizes[i] * c.spec.sizes[i + 1] * (c.step == Step::kBackward ? backward_passes : 1);
  }
  return static_cast<double>(2 * products * c.rows);
}

void Measure(benchmark::State& state, const Engine& engine, const Case& c) {
  hwy::DisableTargets(engine.disabled_targets);
  const auto made = MakeNetwork(c.spec, engine.backend);
  if (!made.ok()) return state.SkipWithError(made.status().ToString());
  Network& network = **made;

  ThreadPool pool(c.threads);
  const std::vector<float> parameters = RandomFloats(c.spec.ParameterCount(), 0.1F);
  const std::vector<float> inputs = RandomFloats(c.rows * c.spec.inputs(), 1);
  std::vector<float> outputs(c.rows * c.spec.outputs());
  std::vector<float> gradients(parameters.size());
  const auto loss = [&](Range rows, const float* values, float* output_gradients) {
    std::copy_n(values, rows.size() * c.spec.outputs(), output_gradients);
  };

  network.SetParameters(parameters);
  for ([[maybe_unused]] const auto iteration : state) {
    if (c.step == Step::kForward) {
      network.Forward({&pool}, inputs.data(), c.rows, outputs.data());
      continue;
    }
    network.SetParameters(parameters);
    if (c.step == Step::kBackward) {
      network.Backward({&pool}, inputs.data(), c.rows, loss, gradients, nullptr);
    }
  }
  state.counters["GFLOP"] = {Flops(c) / 1e9, benchmark::Counter::kIsIterationInvariantRate};
}

std::string Name(const Engine& engine, const Case& c) {
  constexpr std::array kSteps = {"set_parameters", "forward", "backward"};
  constexpr std::array kActivations = {"relu", "tanh", "elu"};
  return absl::StrCat(engine.name, "/", kSteps[static_cast<int>(c.step)], "/",
                      absl::StrJoin(c.spec.sizes, "-"), "/",
                      kActivations[static_cast<int>(c.spec.activation)], "/rows:", c.rows,
                      "/threads:", c.threads);
}

void RegisterAll() {
  const MlpSpec pendulum = {{3, 64, 64, 1}, Activation::kRelu};
  const MlpSpec critic = {{4, 64, 64, 1}, Activation::kTanh};
  const MlpSpec actor = {{4, 64, 64, 2}, Activation::kTanh};
  const MlpSpec wide = {{48, 512, 256, 128, 12}, Activation::kElu};
  const std::vector<Case> cases = {
      {Step::kSetParameters, actor},       {Step::kForward, pendulum, 1},
      {Step::kForward, pendulum, 2},       {Step::kForward, pendulum, 4},
      {Step::kForward, pendulum, 2048},    {Step::kForward, actor, 1},
      {Step::kForward, actor, 2},          {Step::kForward, actor, 4},
      {Step::kForward, actor, 2048},       {Step::kForward, actor, 65536},
      {Step::kForward, wide, 4096},        {Step::kBackward, pendulum, 256},
      {Step::kBackward, actor, 256},       {Step::kBackward, critic, 16384},
      {Step::kBackward, actor, 16384},     {Step::kBackward, wide, 4096},
      {Step::kBackward, critic, 16384, 2}, {Step::kBackward, actor, 16384, 2},
      {Step::kBackward, wide, 4096, 2},
  };
  std::vector<Engine> engines = {{"fused", Backend::kFused}, {"libtorch", Backend::kLibTorch}};
  if ((hwy::SupportedTargets() & HWY_AVX3) != 0) {
    engines.push_back({"fused_avx2", Backend::kFused, HWY_AVX3});
  }
  for (const Engine& engine : engines) {
    for (const Case& c : cases) {
      auto* entry = benchmark::RegisterBenchmark(Name(engine, c), Measure, engine, c);
      entry->Unit(benchmark::kMicrosecond);
      // One thread is rated by its CPU time, which other processes disturb less.
      if (c.threads > 1) entry->UseRealTime();
    }
  }
}

}  // namespace
}  // namespace troupe

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  troupe::RegisterAll();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
