// What the fused back end promises beyond the right numbers. Nothing here may load LibTorch.

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <fstream>
#include <iterator>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "models/network/backend.h"
#include "models/network/kernels.h"
#include "tests/models/network/every_target.h"
#include "tests/models/network/problem.h"

namespace troupe {
namespace {

using testing::Each;
using testing::IsNan;

constexpr auto kActivations = {Activation::kRelu, Activation::kTanh, Activation::kElu};

bool SameBits(std::span<const float> a, std::span<const float> b) {
  const auto bits = [](float value) { return std::bit_cast<uint32_t>(value); };
  return std::ranges::equal(a, b, {}, bits, bits);
}

void ExpectSameBits(const Solution& a, const Solution& b) {
  EXPECT_TRUE(SameBits(a.outputs, b.outputs));
  EXPECT_TRUE(SameBits(a.loss_outputs, b.loss_outputs));
  EXPECT_TRUE(SameBits(a.gradients, b.gradients));
  EXPECT_TRUE(SameBits(a.input_gradients, b.input_gradients));
}

// The activation alone, as a network of one unit.
std::vector<float> Activate(Activation activation, const std::vector<float>& inputs) {
  const auto network = Must(MakeNetwork({{1, 1, 1}, activation}, Backend::kFused));
  network->SetParameters(std::vector<float>{1, 0, 1, 0});
  std::vector<float> outputs(inputs.size());
  network->Forward({}, inputs.data(), std::ssize(inputs), outputs.data());
  return outputs;
}

using FusedTest = EveryTarget;
TROUPE_ON_EVERY_TARGET(FusedTest);

TEST_P(FusedTest, RunsOnTheChosenTarget) {
  const int64_t wide_lanes = GetParam() == HWY_AVX3 ? 16 : 8;
  EXPECT_EQ(fused::BestKernels().lanes, (GetParam() & (HWY_AVX3 | HWY_AVX2)) ? wide_lanes : 4);
}

TEST_P(FusedTest, RowsDoNotDependOnTheirBatch) {
  for (uint64_t seed = 0; seed < 100 && !HasFailure(); ++seed) {
    const Problem problem = RandomProblem(seed);
    SCOPED_TRACE(Describe(problem));
    const MlpSpec& spec = problem.spec;
    const auto network = Must(MakeNetwork(spec, Backend::kFused));
    const Solution whole = Solve(*network, problem);
    EXPECT_TRUE(SameBits(whole.outputs, whole.loss_outputs));

    for (const int64_t batch : {1, 2, 3, 4, 5, 7, 11, 53}) {
      std::vector<float> outputs(whole.outputs.size());
      for (int64_t row = 0; row < problem.rows; row += batch) {
        network->Forward({}, &problem.inputs[row * spec.inputs()],
                         std::min(batch, problem.rows - row), &outputs[row * spec.outputs()]);
      }
      EXPECT_TRUE(SameBits(outputs, whole.outputs)) << "in batches of " << batch;
    }
  }
}

TEST_P(FusedTest, ResultsDoNotDependOnTheThreadCount) {
  for (const Problem& problem : {MakeProblem({{4, 64, 64, 2}, Activation::kTanh}, 10007, 1),
                                 MakeProblem({{30, 600, 450, 20}, Activation::kElu}, 803, 2)}) {
    const auto network = Must(MakeNetwork(problem.spec, Backend::kFused));
    const Solution alone = Solve(*network, problem);
    for (const int threads : {2, 3, 7, 1}) {
      SCOPED_TRACE(absl::StrCat(Describe(problem), ", threads ", threads));
      ThreadPool pool(threads);
      ExpectSameBits(Solve(*network, problem, {&pool}), alone);
    }
  }
}

TEST_P(FusedTest, ResultsDoNotDependOnEarlierCalls) {
  for (uint64_t seed = 0; seed < 50 && !HasFailure(); ++seed) {
    const Problem problem = RandomProblem(seed);
    SCOPED_TRACE(Describe(problem));
    Problem poison = MakeProblem(problem.spec, 500, seed + 1);
    std::ranges::fill(poison.parameters, NAN);
    const auto network = Must(MakeNetwork(problem.spec, Backend::kFused));
    Solve(*network, poison);
    ExpectSameBits(Solve(*network, problem), Solve(Backend::kFused, problem));
  }
}

TEST_P(FusedTest, InputGradientsAreOptional) {
  const Problem problem = MakeProblem({{20, 33, 2}}, 70, 1);
  const auto network = Must(MakeNetwork(problem.spec, Backend::kFused));
  network->SetParameters(problem.parameters);
  const auto loss = [&](Range rows, const float* outputs, float* output_gradients) {
    for (int64_t i = 0; i < 2 * rows.size(); ++i) {
      output_gradients[i] = outputs[i] - problem.targets[2 * rows.begin + i];
    }
  };
  std::vector<float> gradients(problem.parameters.size());
  network->Backward({}, problem.inputs.data(), problem.rows, loss, gradients, nullptr);
  EXPECT_TRUE(SameBits(gradients, Solve(Backend::kFused, problem).gradients));
}

TEST_P(FusedTest, GivesZeroGradientsForNoRows) {
  EXPECT_THAT(Solve(Backend::kFused, MakeProblem({{3, 5, 2}}, 0, 1)).gradients, Each(0));
}

TEST_P(FusedTest, NanInAnInputReachesThatRowAlone) {
  for (uint64_t seed = 0; seed < 100 && !HasFailure(); ++seed) {
    Problem problem = RandomProblem(seed);
    if (problem.rows == 0) continue;
    SCOPED_TRACE(Describe(problem));
    const auto index = static_cast<int64_t>(seed * 7919 % problem.inputs.size());
    problem.inputs[index] = NAN;
    const Solution solution = Solve(Backend::kFused, problem);
    for (int64_t i = 0; i < std::ssize(solution.outputs); ++i) {
      ASSERT_EQ(std::isnan(solution.outputs[i]),
                i / problem.spec.outputs() == index / problem.spec.inputs());
    }
    EXPECT_THAT(solution.gradients, testing::Contains(IsNan()));
  }
}

TEST_P(FusedTest, NanInAnyParameterReachesTheOutput) {
  for (const Activation activation : kActivations) {
    const Problem clean = MakeProblem({{3, 17, 5, 1}, activation}, 7, 1);
    for (size_t i = 0; i < clean.parameters.size(); ++i) {
      Problem problem = clean;
      problem.parameters[i] = NAN;
      ASSERT_THAT(Solve(Backend::kFused, problem).outputs, Each(IsNan()))
          << Describe(problem) << ", parameter " << i;
    }
  }
}

TEST_P(FusedTest, ActivationsAreAccurateEverywhere) {
  std::vector<float> inputs = {FLT_MAX, -FLT_MAX, 1e20F, -1e20F, 1e-20F, -1e-20F, -100};
  for (int i = -250'000; i <= 250'000; ++i) inputs.push_back(static_cast<float>(i) * 1e-4F);
  const std::vector<float> tanh = Activate(Activation::kTanh, inputs);
  const std::vector<float> elu = Activate(Activation::kElu, inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const double x = inputs[i];
    ASSERT_NEAR(tanh[i], std::tanh(x), 1e-6 * std::min(1.0, std::abs(x))) << x;
    ASSERT_LE(std::abs(tanh[i]), 1) << x;
    ASSERT_NEAR(elu[i], x > 0 ? x : std::expm1(x), 3e-7 * std::min(1.0, std::abs(x))) << x;
  }
  EXPECT_THAT(Activate(Activation::kTanh, {INFINITY, -INFINITY}), testing::ElementsAre(1, -1));
}

TEST(FusedNetworkTest, LeavesDenormalsAloneInTheLossAndAfterwards) {
  const auto denormals_work = [] {
    const volatile float smallest_normal = FLT_MIN;
    return smallest_normal / 4 > 0;
  };
  const Problem problem = MakeProblem({{2, 3, 1}}, 1, 1);
  const auto network = Must(MakeNetwork(problem.spec, Backend::kFused));
  Solution solution = Solve(*network, problem);
  const auto loss = [&](Range, const float*, float* output_gradients) {
    EXPECT_TRUE(denormals_work());
    *output_gradients = 1;
  };
  network->Backward({}, problem.inputs.data(), 1, loss, solution.gradients, nullptr);
  EXPECT_TRUE(denormals_work());
}

TEST(FusedNetworkTest, KeepsASmallBatchOnTheCallingThread) {
  const Problem problem = MakeProblem({{3, 64, 64, 1}}, 128, 1);
  const auto network = Must(MakeNetwork(problem.spec, Backend::kFused));
  Solution solution = Solve(*network, problem);
  const auto loss = [caller = std::this_thread::get_id()](Range rows, const float*, float* out) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    std::fill_n(out, rows.size(), 1.0F);
  };
  ThreadPool pool(4);
  for (int i = 0; i < 100; ++i) {
    network->Backward({&pool}, problem.inputs.data(), 128, loss, solution.gradients, nullptr);
  }
}

TEST(FusedNetworkTest, DoesNotLoadLibTorch) {
  Solve(Backend::kFused, MakeProblem({{4, 64, 2}}, 10, 1));
  CheckBackend(Backend::kLibTorch).IgnoreError();
  std::ifstream file("/proc/self/maps");
  const std::string maps(std::istreambuf_iterator<char>(file), {});
  EXPECT_THAT(maps, testing::HasSubstr("[stack]"));
  EXPECT_THAT(maps, testing::Not(testing::ContainsRegex("lib(torch[a-z_]*|c10)\\.so")));
}

TEST(MakeNetworkTest, RefusesImpossibleSizes) {
  for (const Backend backend : {Backend::kFused, Backend::kLibTorch}) {
    EXPECT_THAT(MakeNetwork({}, backend), FailsWith("got []"));
    EXPECT_THAT(MakeNetwork({{4}}, backend), FailsWith("got [4]"));
    EXPECT_THAT(MakeNetwork({{4, 0, 2}}, backend), FailsWith("got [4, 0, 2]"));
  }
}

}  // namespace
}  // namespace troupe
