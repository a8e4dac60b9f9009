#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "tests/simulation/world.h"

// TROUPE_SIM_SEED is the first seed to run and TROUPE_SIM_SEEDS how many. TROUPE_SIM_VERBOSE makes
// a failure show its whole trace, with every message.
namespace troupe::simulation {

inline int64_t Setting(const char* name, int64_t otherwise) {
  const char* text = std::getenv(name);
  if (text == nullptr) return otherwise;
  int64_t value = 0;
  EXPECT_TRUE(absl::SimpleAtoi(text, &value) && value >= 0) << name << " must be a whole number";
  return value;
}

// `usual` is how many there are by default.
inline Range Seeds(int64_t usual) {
#ifdef TROUPE_SANITIZED
  usual /= 10;
#endif
  const int64_t first = Setting("TROUPE_SIM_SEED", 0);
  return {first, first + Setting("TROUPE_SIM_SEEDS", usual)};
}

// Plays `scenario` in a world of each seed, up to the first that fails, and says how to replay it.
inline void ForEachSeed(Range seeds, absl::FunctionRef<void(Config&)> adjust,
                        absl::FunctionRef<void(World&)> scenario) {
  for (int64_t seed = seeds.begin; seed < seeds.end; ++seed) {
    Config config = RandomConfig(seed);
    adjust(config);
    World world(std::move(config), seed);
    scenario(world);
    if (world.referee.violation().empty() && !testing::Test::HasFailure()) continue;
    const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
    const std::string filter = test.value_param() != nullptr
                                   ? absl::StrCat(test.test_suite_name(), ".*")
                                   : absl::StrCat(test.test_suite_name(), ".", test.name());
    FAIL() << "Seed " << seed << ". " << world.Explain() << "Replay: TROUPE_SIM_SEED=" << seed
           << " TROUPE_SIM_SEEDS=1 build/release/testbin/simulation_test --gtest_filter='" << filter
           << "'";
  }
}

}  // namespace troupe::simulation
