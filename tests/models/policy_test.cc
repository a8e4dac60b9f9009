// The policy and its parts: random streams, distributions, first weights and the normaliser.

#include "models/policy.h"

#include <ATen/core/PhiloxRNGEngine.h>

#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "models/mlp.h"
#include "tests/models/fixtures.h"
#include "tests/models/ranks.h"

namespace troupe {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

// ---- Random streams ----

TEST(RandomTest, GivesPhiloxsPublishedAnswerForZeros) {
  Random random(0, static_cast<Purpose>(0), 0, 0);
  EXPECT_THAT((std::vector{random.Bits(), random.Bits(), random.Bits(), random.Bits()}),
              ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
}

// The other published answers start at a block that a stream takes minutes to reach.
TEST(RandomTest, AgreesWithLibTorchsPhiloxOnEveryBitOfItsKeys) {
  constexpr uint64_t kSeed = 0x299f31d0a4093822;
  for (int shift = 0; shift < 56; ++shift) {
    const uint64_t step = uint64_t{0xfedcba98765431} >> shift;
    const uint64_t index = 0x85a308d3U >> (shift % 32);
    Random random(kSeed >> shift, Purpose::kAction, index, step);
    const uint64_t upper_words = (step >> 32) << 40 | uint64_t{3} << 32 | (step & 0xffffffff);
    at::Philox4_32 philox(kSeed >> shift, upper_words, index << 32);
    for (int i = 0; i < 13; ++i) ASSERT_EQ(random.Bits(), philox()) << shift;
  }
}

// ---- Distributions ----

constexpr int kDraws = 100000;

// Five standard errors of a frequency.
double Margin(double p) { return 5 * std::sqrt(p * (1 - p) / kDraws) + 1e-9; }

TEST(DistributionTest, ACategoricalSamplesItsProbabilitiesEvenFromHugeLogits) {
  const std::vector<double> probabilities = {0.1, 1e-30, 0.6, 0.01, 0.29};
  const Categorical categorical{5};
  for (const double offset : {0, 200, -200}) {
    std::vector<float> logits;
    for (const double p : probabilities) logits.push_back(static_cast<float>(std::log(p) + offset));
    std::vector<double> frequencies(5);
    float action = 0;
    for (int i = 0; i < kDraws; ++i) {
      Random random(1, Purpose::kAction, i % 100, i / 100);
      categorical.Sample(logits.data(), random, &action);
      frequencies.at(static_cast<int>(action)) += 1.0 / kDraws;
    }
    for (int i = 0; i < 5; ++i) {
      action = static_cast<float>(i);
      EXPECT_NEAR(frequencies[i], probabilities[i], Margin(probabilities[i]));
      EXPECT_NEAR(categorical.LogProb(logits.data(), &action), std::log(probabilities[i]), 1e-4);
    }
    categorical.Mode(logits.data(), &action);
    EXPECT_EQ(action, 2);
  }
}

TEST(DistributionTest, AGaussianSamplesIndependentNormals) {
  const std::vector<float> mean = {1, -20, 0};
  const std::vector<float> log_std = {0, 1, -3};
  const std::vector<float> inverse_std = {1, std::exp(-1.0F), std::exp(3.0F)};
  const Gaussian gaussian{3, log_std.data(), inverse_std.data()};
  std::vector<float> actions(3 * kDraws);
  for (int i = 0; i < kDraws; ++i) {
    Random random(1, Purpose::kAction, i % 100, i / 100);
    gaussian.Sample(mean.data(), random, &actions[3 * i]);
  }
  const auto z = [&](int64_t i, int d) { return (actions[3 * i + d] - mean[d]) * inverse_std[d]; };
  for (int d = 0; d < 3; ++d) {
    for (const double x : {-3.0, -1.5, -0.5, 0.0, 1.0, 2.0, 3.0}) {
      const double p = std::erfc(-x / std::numbers::sqrt2) / 2;
      EXPECT_NEAR(Reduce(kDraws, [&](int64_t i) { return z(i, d) < x; }) / kDraws, p, Margin(p));
    }
    // With the next dimension, the next environment and the next step.
    for (const auto& [gap, other] : {std::pair(0, (d + 1) % 3), {1, d}, {100, d}}) {
      const auto product = [&](int64_t i) { return z(i, d) * z((i + gap) % kDraws, other); };
      EXPECT_NEAR(Reduce(kDraws, product) / kDraws, 0, 5 / std::sqrt(kDraws));
    }
  }
}

// ---- First weights ----

TEST(InitializeMlpTest, KernelsAreOrthogonalAndBiasesZero) {
  const MlpSpec spec = {{5, 64, 64, 256, 256, 3}};
  std::vector<float> parameters(spec.ParameterCount(), 1);
  InitializeMlp(spec, 0.01, Random(3, Purpose::kInitialWeights, 0, 0), parameters);
  for (int64_t layer = 0; layer < spec.layers(); ++layer) {
    const int64_t rows = spec.sizes[layer];
    const int64_t columns = spec.sizes[layer + 1];
    const auto at = [kernel = &parameters[spec.KernelOffset(layer)], rows, columns](int64_t vector,
                                                                                    int64_t i) {
      return kernel[rows <= columns ? vector * columns + i : i * columns + vector];
    };
    const double squared_gain = layer + 1 == spec.layers() ? 1e-4 : 2;
    double worst = 0;
    for (int64_t a = 0; a < std::min(rows, columns); ++a) {
      for (int64_t b = 0; b <= a; ++b) {
        const double dot =
            Reduce(std::max(rows, columns), [&](int64_t i) { return at(a, i) * at(b, i); });
        worst = std::max(worst, std::abs(dot / squared_gain - (a == b ? 1 : 0)));
      }
    }
    EXPECT_LT(worst, 1e-3) << "layer " << layer;
    EXPECT_THAT(std::span(parameters).subspan(spec.BiasOffset(layer), columns), Each(0));
  }
}

// ---- The normaliser ----

Table StateOf(Normalizer& normalizer) {
  TensorViews views;
  normalizer.AddViews("n", views);
  Tensors tensors;
  views.AppendTo(tensors);
  return TableOf(tensors);
}

TEST(NormalizerTest, UnequalShardsMergeToThePooledStatistics) {
  Random random(1, Purpose::kReset, 0, 0);
  std::vector<float> rows = OffCentreRows(400, random);
  // A drift gives each shard its own mean, and the offset would ruin a plain sum of squares.
  for (size_t i = 0; i < rows.size(); ++i) rows[i] += 1e6F + 0.01F * i;
  const std::vector<std::vector<int>> rounds = {
      {0, 0, 1, 90}, {90, 90, 90, 90}, {90, 350, 350, 400}};
  std::vector<Table> states(3);
  OnRanks(3, [&](Collective& ring) {
    Normalizer normalizer(5);
    for (const std::vector<int>& cuts : rounds) {
      const auto shard = std::span(rows).first(5 * cuts[ring.rank() + 1]);
      EXPECT_OK(normalizer.Update(shard.subspan(5 * cuts[ring.rank()]), ring));
    }
    states[ring.rank()] = StateOf(normalizer);
  });
  EXPECT_THAT(states, Each(states[0]));
  EXPECT_THAT(states[0]["n.count"], ElementsAre(400));
  for (int c = 0; c < 5; ++c) {
    const double mean = Reduce(400, [&](int64_t r) { return rows[5 * r + c]; }) / 400;
    const double variance =
        Reduce(400, [&](int64_t r) { return std::pow(rows[5 * r + c] - mean, 2); }) / 400;
    EXPECT_NEAR(states[0]["n.mean"][c], mean, 1e-14 * mean);
    EXPECT_NEAR(states[0]["n.variance"][c], variance, 1e-9 * variance);
  }
}

TEST(NormalizerTest, StaysExactOverALongSoakAtTheEdgesOfTheRange) {
  constexpr float kMax = std::numeric_limits<float>::max();
  const std::vector<float> rows = {kMax, 7, 1e-30F, -kMax, 7, 3e-30F};
  Normalizer normalizer(3);
  Alone alone;
  // Row by row, so that all of the variance comes from merging.
  for (int i = 0; i < 1000000; ++i) {
    ASSERT_TRUE(normalizer.Update(std::span(rows).subspan(i % 2 * 3, 3), alone).ok());
  }
  EXPECT_NEAR(normalizer.mean(0) / kMax, 0, 1e-9);
  EXPECT_NEAR(normalizer.variance(0) / kMax / kMax, 1, 1e-9);
  EXPECT_EQ(normalizer.variance(1), 0);
  EXPECT_NEAR(normalizer.variance(2) * 1e60, 1, 1e-6);
  const std::vector<float> inputs = {kMax, 7, 0, 0, 8, -kMax};
  std::vector<float> out(6);
  normalizer.Apply({}, inputs.data(), 2, out.data());
  EXPECT_THAT(out, testing::Pointwise(testing::FloatNear(1e-5), {1, 0, 0, 0, 10, -10}));
}

TEST(NormalizerTest, EveryRankRejectsOneRanksNonFiniteInput) {
  OnRanks(2, [](Collective& ring) {
    Normalizer normalizer(2);
    std::vector<float> rows = {1, 2, 3, 5};
    ASSERT_OK(normalizer.Update(rows, ring));
    const Table before = StateOf(normalizer);
    for (const float bad : {NAN, INFINITY, -INFINITY}) {
      if (ring.rank() == 1) rows[3] = bad;
      EXPECT_TRUE(absl::IsOutOfRange(normalizer.Update(rows, ring)));
      EXPECT_EQ(StateOf(normalizer), before);
    }
  });
}

// ---- The policy ----

std::unique_ptr<Policy> NewPolicy(const Settings& settings, bool continuous, uint64_t seed) {
  auto policy = Must(Policy::Create(SmallConfig(settings), SmallSpaces(continuous)));
  policy->Initialize(seed);
  Perturb(*policy, seed);
  return policy;
}

// The actions, and then their log-probabilities.
std::vector<float> Act(Policy& policy, const std::vector<float>& observations) {
  const int64_t rows = std::ssize(observations) / 5;
  std::vector<float> out(4 * rows);
  const int64_t step = 0;
  policy.Act({}, observations.data(), rows, ActionNoise{1, Purpose::kAction, 0, &step}, out.data(),
             &out[3 * rows]);
  return out;
}

TEST(PolicyTest, WeightsCarryTheNormaliser) {
  Random random(1, Purpose::kReset, 0, 0);
  const std::vector<float> raw = OffCentreRows(50, random);
  for (const bool continuous : {false, true}) {
    const auto live = NewPolicy({"model.normalize_observations=true"}, continuous, 1);
    const std::vector<float> unnormalised = Act(*live, raw);
    Alone alone;
    ASSERT_OK(live->normalizer()->Update(raw, alone));
    const auto copy = NewPolicy({"model.normalize_observations=true"}, continuous, 2);
    ASSERT_OK(copy->Load(live->Export()));
    EXPECT_EQ(Act(*copy, raw), Act(*live, raw));
    EXPECT_NE(Act(*copy, raw), unnormalised);
  }
}

TEST(PolicyTest, DamagedOrIllFittingWeightsChangeNothing) {
  const Settings settings = {"model.normalize_observations=true"};
  const auto policy = NewPolicy(settings, true, 1);
  const wire::Weights before = policy->Export();
  const wire::Weights good = NewPolicy(settings, true, 2)->Export();
  std::vector<wire::Weights> refused(3, good);
  refused[0].set_checksum(good.checksum() + 1);
  refused[1].mutable_tensors()->RemoveLast();
  *refused[2].mutable_tensors(0) = before.tensors(0);  // Sound, but of another version.
  for (int i = 0; i < good.tensors_size(); ++i) {
    refused.emplace_back(good).mutable_tensors(i)->mutable_data()->back() ^= 1;
  }
  refused.push_back(NewPolicy({}, true, 2)->Export());
  refused.push_back(NewPolicy(settings, false, 2)->Export());
  for (const wire::Weights& weights : refused) {
    EXPECT_TRUE(absl::IsDataLoss(policy->Load(weights)));
    EXPECT_EQ(policy->Export().checksum(), before.checksum());
  }
}

TEST(PolicyTest, ClipsEachActionToItsOwnBounds) {
  const std::vector<float> actions = {-9, -9, -9, 9, 9, 9, 0.25F, -1.5F, 2};
  std::vector<float> clipped(9);
  NewPolicy({}, true, 1)->ClipActions({}, actions.data(), 3, clipped.data());
  EXPECT_THAT(clipped, ElementsAre(-1, -2, -3, 0.5, 1.5, 2.5, 0.25, -1.5, 2));
}

}  // namespace
}  // namespace troupe
