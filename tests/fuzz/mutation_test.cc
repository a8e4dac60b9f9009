// Runs a fuzz target without libFuzzer, on blind mutations of its seeds.

#include <random>

#include "gtest/gtest.h"
#include "tests/fuzz/target.h"

namespace troupe::fuzz {
namespace {

void Mutate(std::string& input, const std::string& donor, std::mt19937& random) {
  if (input.empty()) return;
  const size_t at = random() % input.size();
  const size_t length = 1 + random() % 16;
  switch (random() % 5) {
    case 0:
      input[at] ^= static_cast<char>(1 << random() % 8);
      break;
    case 1:
      input[at] = static_cast<char>(random());
      break;
    case 2:
      input.erase(at, length);
      break;
    case 3:
      input.insert(at, donor, random() % donor.size(), length);
      break;
    default:
      input.resize(at);
  }
}

// The parameter only tells the targets' tests apart.
using FuzzTargetTest = testing::TestWithParam<std::string>;

TEST_P(FuzzTargetTest, AcceptsItsSeeds) {
  for (const std::string& seed : Seeds()) EXPECT_TRUE(Read(seed)) << testing::PrintToString(seed);
}

TEST_P(FuzzTargetTest, SurvivesMutations) {
  const std::vector<std::string> seeds = Seeds();
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string input = seeds[random() % seeds.size()];
    for (int edit = 0; edit <= round % 3; ++edit) {
      Mutate(input, seeds[random() % seeds.size()], random);
    }
    if (!Read(input)) ++refused;
  }
  EXPECT_GT(refused, 0);
}

INSTANTIATE_TEST_SUITE_P(, FuzzTargetTest, testing::Values(Name()),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace troupe::fuzz
