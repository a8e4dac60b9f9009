#include "rollout/text/prompt_order.h"

#include <numeric>
#include <vector>

#include "tests/support/status.h"

namespace troupe::rollout {
namespace {

using ::testing::UnorderedElementsAreArray;

std::vector<int64_t> Epoch(const Config& config, int64_t epoch, int64_t resample = 0) {
  const int64_t count = config.data().train_prompts();
  const int64_t batch = config.algorithm().prompts_per_batch();
  std::vector<int64_t> prompts;
  for (int64_t i = epoch * count; i < (epoch + 1) * count; ++i)
    prompts.push_back(PromptAt(config, i / batch, i % batch, resample));
  return prompts;
}

TEST(PromptOrderTest, EveryEpochHasEachPromptOnceInAnOrderOfItsOwn) {
  for (const int64_t count : {1, 2, 3, 16, 17, 63, 100}) {
    Config config;
    config.mutable_data()->set_train_prompts(count);
    config.mutable_algorithm()->set_prompts_per_batch(7);
    config.mutable_algorithm()->set_max_resamples(1);
    std::vector<int64_t> all(count);
    std::iota(all.begin(), all.end(), 0);
    const std::vector<int64_t> first = Epoch(config, 0);
    EXPECT_THAT(first, UnorderedElementsAreArray(all));
    Config reseeded = config;
    reseeded.mutable_data()->set_seed(1);
    for (const auto& other : {Epoch(config, 1), Epoch(config, 0, 1), Epoch(reseeded, 0)}) {
      EXPECT_THAT(other, UnorderedElementsAreArray(all));
      EXPECT_TRUE(count < 16 || other != first);
    }
    config.mutable_data()->set_shuffle(false);
    EXPECT_EQ(Epoch(config, 3), all);
  }
}

TEST(PromptOrderTest, APromptIsAboutAsLikelyInAnyPlace) {
  std::vector<int> times(10);
  for (int order = 0; order < 10'000; ++order) ++times[Shuffled(0, 10, 0, order)];
  EXPECT_THAT(times, testing::Each(testing::AllOf(testing::Gt(880), testing::Lt(1120))));
}

}  // namespace
}  // namespace troupe::rollout
