// PPO against an independent one that LibTorch's autograd differentiates.

// LibTorch must come before Abseil's macros.
// clang-format off
#include "tests/learner/reference_ppo.h"
// clang-format on

#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "tests/learner/fixtures.h"

namespace troupe::learner {
namespace {

using ::testing::IsSupersetOf;

constexpr double kTolerance = 2e-5;

// The back end, and whether actions are continuous.
class PpoOracleTest : public testing::TestWithParam<std::tuple<std::string, bool>> {
 protected:
  void Start(const Settings& settings) {
    config_ = SmallConfig(
        {"model.backend=" + std::get<0>(GetParam()), "algorithm.gamma=0.9",
         "algorithm.gae_lambda=0.8", "algorithm.entropy_weight=0.05", "algorithm.value_weight=0.7",
         "algorithm.clip=0.1", "optimizer.learning_rate=0.005", "optimizer.max_grad_norm=0"},
        settings);
    ppo_ = NewPpo(config_, spaces_);
    reference_.emplace(config_, StateOf(*ppo_));
  }

  Trajectories OnPolicyBatch() { return RandomBatch(config_, spaces_, ppo_->policy(), version_); }

  Trajectories OffPolicyBatch() {
    const auto behaviour = Must(Policy::Create(config_, spaces_));
    EXPECT_OK(behaviour->Load(ppo_->policy().Export()));
    Perturb(*behaviour, 2, 0.1F);
    return RandomBatch(config_, spaces_, *behaviour, version_);
  }

  void TrainAndCompare(const Trajectories& batch) {
    SCOPED_TRACE(absl::StrCat("version ", version_));
    const wire::Record record = TrainAlone(*ppo_, batch, version_);
    for (const auto& [name, value] : reference_->Train(batch, version_++)) {
      EXPECT_NEAR(Metric(record, name), value, kTolerance * (0.1 + std::abs(value))) << name;
    }
    const Table state = StateOf(*ppo_);
    // A bias's gradient is a small difference of large terms, whose rounding builds up.
    const double gradient_scale = version_ == 1 ? 0.01 : 0.3;
    size_t offset = 0;
    for (const auto& [name, value, first, second] : reference_->parameters()) {
      const auto part = [&](const std::string& of) {
        return std::span(state.at(of)).subspan(offset, state.at(name).size());
      };
      EXPECT_TRUE(Close(state.at(name), ToVector(value), kTolerance, 0.1)) << name;
      EXPECT_TRUE(Close(part("adam.first_moments"), ToVector(first), kTolerance, gradient_scale))
          << name;
      // In single precision, 1 - beta2 is itself off by 1.3e-5.
      EXPECT_TRUE(Close(part("adam.second_moments"), ToVector(second), 3 * kTolerance)) << name;
      offset += state.at(name).size();
    }
    EXPECT_EQ(offset, state.at("adam.first_moments").size());
  }

  const wire::Spaces spaces_ = SmallSpaces(std::get<1>(GetParam()));
  Config config_;
  std::unique_ptr<Algorithm> ppo_;
  std::optional<ReferencePpo> reference_;
  int64_t version_ = 0;
};

INSTANTIATE_TEST_SUITE_P(, PpoOracleTest,
                         testing::Combine(testing::Values("fused", "libtorch"), testing::Bool()),
                         [](const auto& info) {
                           return std::get<0>(info.param) +
                                  (std::get<1>(info.param) ? "_gaussian" : "_categorical");
                         });

// With beta1 = 0, Adam's first moment is the last gradient itself.
const Settings kOneStep = {"optimizer.beta1=0", "algorithm.epochs=1",
                           "algorithm.minibatch_size=140"};

TEST_P(PpoOracleTest, GradientOnPolicy) {
  Start(kOneStep);
  TrainAndCompare(OnPolicyBatch());
}

TEST_P(PpoOracleTest, GradientWithClippedRatios) {
  Start(kOneStep);
  TrainAndCompare(OffPolicyBatch());
  EXPECT_THAT(reference_->active(), IsSupersetOf({"clip above", "clip below"}));
}

TEST_P(PpoOracleTest, GradientWithClippedValuesAndRawAdvantages) {
  Start({"optimizer.beta1=0", "algorithm.value_clip=0.05", "algorithm.normalize_advantages=false"});
  TrainAndCompare(OnPolicyBatch());
  EXPECT_THAT(reference_->active(), IsSupersetOf({"value clip"}));
}

TEST_P(PpoOracleTest, GradientWithLag) {
  Settings settings = kOneStep;
  settings.insert(settings.end(), {"train.max_lag=2", "algorithm.max_importance_weight=1.2"});
  Start(settings);
  TrainAndCompare(OffPolicyBatch());
  EXPECT_THAT(reference_->active(), IsSupersetOf({"importance", "importance cap"}));
}

TEST_P(PpoOracleTest, IterationsWithEveryClipAndLinearSchedules) {
  Start({"optimizer.schedule=linear", "algorithm.clip_schedule=linear", "algorithm.value_clip=0.05",
         "optimizer.max_grad_norm=0.5", "train.total_iterations=4"});
  for (int i = 0; i < 4; ++i) TrainAndCompare(OnPolicyBatch());
  EXPECT_THAT(reference_->active(),
              IsSupersetOf({"clip above", "clip below", "value clip", "gradient clip"}));
}

TEST_P(PpoOracleTest, IterationsWithBothNormalisers) {
  Start({"model.normalize_observations=true", "algorithm.normalize_rewards=true",
         "model.activation=elu", "optimizer.max_grad_norm=1"});
  for (int i = 0; i < 2; ++i) TrainAndCompare(OnPolicyBatch());
  Trajectories jackpot = OnPolicyBatch();
  jackpot.rewards.back() = 500;
  TrainAndCompare(jackpot);
  EXPECT_THAT(reference_->active(),
              IsSupersetOf({"observation clip", "reward clip", "gradient clip", "whole gradient"}));
}

TEST_P(PpoOracleTest, IterationsWithAnAdaptiveRate) {
  Start({"optimizer.schedule=adaptive", "optimizer.learning_rate=0.001",
         "optimizer.target_kl=0.002"});
  for (int i = 0; i < 4; ++i) TrainAndCompare(OnPolicyBatch());
  EXPECT_THAT(reference_->active(), IsSupersetOf({"rate rise", "rate fall"}));
}

TEST_P(PpoOracleTest, IterationsWithLagAndEverythingElse) {
  Start({"train.max_lag=1", "algorithm.max_importance_weight=1.2", "algorithm.value_clip=0.05",
         "model.normalize_observations=true", "algorithm.normalize_rewards=true",
         "optimizer.max_grad_norm=0.3", "optimizer.schedule=adaptive"});
  for (int i = 0; i < 3; ++i) TrainAndCompare(OffPolicyBatch());
  EXPECT_THAT(reference_->active(), IsSupersetOf({"importance", "importance cap", "clip above",
                                                  "clip below", "value clip", "gradient clip"}));
}

}  // namespace
}  // namespace troupe::learner
