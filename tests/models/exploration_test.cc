// The heads of the off-policy algorithms, MultiDiscrete actions, and the arithmetic under them.

#include <array>
#include <cmath>
#include <numeric>

#include "runtime/data/fragment.h"
#include "tests/models/fixtures.h"

namespace troupe {
namespace {

using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatNear;

constexpr int64_t kEnvs = 20000;

// A policy whose outputs are `outputs`, whatever it observes.
class Fixed {
 public:
  Fixed(const std::string& algorithm, const wire::Spaces& spaces, const std::vector<float>& outputs,
        Settings settings = {})
      : width_(ActionSize(spaces)) {
    settings.insert(settings.end(), {"env.num_envs=20000", "algorithm.steps_per_env=1"});
    policy_ = Must(Policy::Create(SmallConfigOf(algorithm, settings), spaces));
    std::ranges::copy(outputs, policy_->parameters().last(outputs.size()).begin());
    policy_->Refresh();
  }

  // One element of the action that each environment is given.
  std::vector<float> Act(int element, std::optional<int64_t> step,
                         Purpose purpose = Purpose::kAction) {
    const std::vector<float> observations(5 * kEnvs);
    std::vector<float> sampled(width_ * kEnvs);
    std::vector<float> given(sampled.size());
    std::vector<float> column(kEnvs);
    const auto noise = step ? std::optional(ActionNoise{1, purpose, 0, &*step}) : std::nullopt;
    policy_->Act({}, observations.data(), kEnvs, noise, sampled.data(), column.data());
    policy_->ClipActions({}, sampled.data(), kEnvs, given.data());
    for (int64_t env = 0; env < kEnvs; ++env) column[env] = given[env * width_ + element];
    return column;
  }

 private:
  const int64_t width_;
  std::unique_ptr<Policy> policy_;
};

// The parts of `values` in each of `bins` equal bins, which must hold them all.
std::vector<double> Shares(std::span<const float> values, double low, double high, int bins) {
  std::vector<double> shares(bins);
  for (const float value : values)
    shares.at(std::floor((value - low) / (high - low) * bins)) += 1.0 / values.size();
  return shares;
}

double Deviation(const std::vector<float>& values, double mean) {
  double squares = 0;
  for (const float value : values) squares += (value - mean) * (value - mean);
  return std::sqrt(squares / values.size());
}

wire::Spaces Branches() {
  wire::Spaces spaces;
  spaces.set_observation_size(5);
  for (const int choices : {2, 3}) spaces.add_action_branches(choices);
  return spaces;
}

TEST(ExplorationTest, TheDeterministicActionIsSquashedAndScaledToItsOwnBounds) {
  std::array policies = {Fixed("td3", SmallSpaces(true), {-50, 0.5, 50}),
                         Fixed("sac", SmallSpaces(true), {-50, 0.5, 50, 1, 1, 1})};
  for (Fixed& policy : policies) {
    EXPECT_THAT(policy.Act(0, std::nullopt), Each(-1));
    EXPECT_THAT(policy.Act(1, std::nullopt), Each(FloatNear(-0.25 + 1.75 * std::tanh(0.5), 1e-6)));
    EXPECT_THAT(policy.Act(2, std::nullopt), Each(2.5));
  }
}

TEST(ExplorationTest, TheWarmUpIsUniformAndEndsAtAStepOfTheJob) {
  const Settings warmup = {"algorithm.warmup_env_steps=30000"};
  Fixed dqn("dqn", SmallSpaces(false), {0, 0, 1, 0},
            {warmup[0], "algorithm.epsilon_start=0", "algorithm.epsilon_end=0"});
  EXPECT_THAT(Shares(dqn.Act(0, 0), 0, 4, 4), Each(DoubleNear(0.25, 0.015)));
  const std::vector<float> choices = dqn.Act(0, 1);
  EXPECT_THAT(Shares(std::span(choices).first(10000), 0, 4, 4), Each(DoubleNear(0.25, 0.02)));
  EXPECT_THAT(std::span(choices).last(10000), Each(2));
  EXPECT_THAT(dqn.Act(0, 0, Purpose::kEvalAction), Each(2));
  for (const char* name : {"sac", "td3", "ddpg"}) {
    Fixed policy(name, SmallSpaces(true), {9, 9, 9}, warmup);
    EXPECT_THAT(Shares(policy.Act(1, 0), -2, 1.5, 5), Each(DoubleNear(0.2, 0.015))) << name;
  }
}

TEST(ExplorationTest, EpsilonFallsInAStraightLineOverItsPartOfTheRun) {
  Fixed dqn("dqn", SmallSpaces(false), {0, 0, 1, 0},
            {"train.total_iterations=1000", "algorithm.epsilon_start=0.9",
             "algorithm.epsilon_end=0.1", "algorithm.epsilon_fraction=0.4"});
  for (const auto& [step, epsilon] :
       {std::pair(1, 0.9), std::pair(100, 0.7), std::pair(400, 0.1), std::pair(900, 0.1)}) {
    EXPECT_NEAR(Shares(dqn.Act(0, step), 0, 4, 4)[2], 1 - 0.75 * epsilon, 0.015) << step;
  }
}

TEST(ExplorationTest, NoiseHasItsDeviationOnTheUnitScale) {
  Fixed td3("td3", SmallSpaces(true), {0, 0, 50}, {"algorithm.action_noise=0.2"});
  EXPECT_NEAR(Deviation(td3.Act(1, 1), -0.25), 0.2 * 1.75, 0.01);
  const std::vector<float> at_the_bound = td3.Act(2, 1);
  EXPECT_NEAR(std::ranges::count(at_the_bound, 2.5F), 0.5 * kEnvs, 300);
  Fixed sac("sac", SmallSpaces(true), {0, 0, 0, 0, std::log(0.02F), 0});
  EXPECT_NEAR(Deviation(sac.Act(1, 1), -0.25), 0.02 * 1.75, 0.001);
}

TEST(MultiDiscreteTest, EachBranchFollowsItsOwnLogits) {
  Fixed policy("a2c", Branches(),
               {std::log(3.0F), 0, std::log(0.2F), std::log(0.3F), std::log(0.5F)});
  const auto near = [](double share) { return DoubleNear(share, 0.015); };
  const std::vector<float> first = policy.Act(0, 0);
  const std::vector<float> second = policy.Act(1, 0);
  EXPECT_THAT(Shares(first, 0, 2, 2), ElementsAre(near(0.75), near(0.25)));
  EXPECT_THAT(Shares(second, 0, 3, 3), ElementsAre(near(0.2), near(0.3), near(0.5)));
  EXPECT_THAT(std::inner_product(first.begin(), first.end(), second.begin(), 0.0) / kEnvs,
              near(0.25 * 1.3));
  EXPECT_THAT(policy.Act(0, std::nullopt), Each(0));
  EXPECT_THAT(policy.Act(1, std::nullopt), Each(2));
}

TEST(PolicyHeadTest, AnAlgorithmThatDoesNotFitIsRefusedWithThoseThatDo) {
  wire::Spaces unbounded = SmallSpaces(true);
  unbounded.set_action_high(1, INFINITY);
  const auto head = [](const char* name, const wire::Spaces& spaces) {
    return HeadOf(SmallConfigOf(name), spaces);
  };
  EXPECT_THAT(head("sac", SmallSpaces(false)), FailsWith(R"(use "ppo", "a2c" or "dqn")"));
  EXPECT_THAT(head("dqn", SmallSpaces(true)), FailsWith(R"("sac", "td3" or "ddpg")"));
  EXPECT_THAT(head("dqn", Branches()), FailsWith(R"((MultiDiscrete); use "ppo" or "a2c")"));
  EXPECT_THAT(head("td3", unbounded), FailsWith("with no bounds"));
  EXPECT_OK(head("a2c", unbounded));
}

TEST(ExpLogTest, AreAsCloseToTheLibrarysAsTheySay) {
  constexpr double kUnit = 0x1p-23;
  for (int i = -87000; i <= 87000; ++i) {
    const float x = static_cast<float>(i) / 1000;
    const double exact = std::exp(double{x});
    ASSERT_NEAR(Exp(x), exact, 2 * kUnit * exact) << x;
    const double log = std::log(double{Exp(x)});
    ASSERT_NEAR(Log(Exp(x)), log, 3 * kUnit * std::abs(log)) << x;
    const double slope = std::pow(std::cosh(double{x}), -2);
    ASSERT_NEAR(Squash(x).value, std::tanh(double{x}), kUnit) << x;
    ASSERT_NEAR(Squash(x).slope, slope, 4 * kUnit * slope + 1e-16) << x;
  }
  EXPECT_TRUE(std::isnan(Exp(NAN)));
  EXPECT_TRUE(std::isnan(Squash(NAN).value));
  EXPECT_EQ(Squash(-INFINITY).value, -1);
}

}  // namespace
}  // namespace troupe
