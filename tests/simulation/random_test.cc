#include "tests/simulation/chaos.h"
#include "tests/simulation/seeds.h"

namespace troupe::simulation {
namespace {

constexpr int64_t kSeeds = 2000;
// So that ctest can run them side by side.
constexpr int kParts = 4;

class RandomFaults : public testing::TestWithParam<int> {};

TEST_P(RandomFaults, KeepEveryPromise) {
  const Range all = Seeds(kSeeds);
  const Range part = Share(all.size(), kParts, GetParam());
  ForEachSeed({all.begin + part.begin, all.begin + part.end}, [](Config&) {}, RunThroughChaos);
}

INSTANTIATE_TEST_SUITE_P(Simulation, RandomFaults, testing::Range(0, kParts));

TEST(Simulation, ASeedAlwaysTakesTheSameCourse) {
  const auto course = [](uint64_t seed) {
    World world(RandomConfig(seed), seed);
    RunThroughChaos(world);
    return absl::StrCat(world.now(), world.Explain());
  };
  for (uint64_t seed = 0; seed < 20; ++seed) EXPECT_EQ(course(seed), course(seed));
}

}  // namespace
}  // namespace troupe::simulation
