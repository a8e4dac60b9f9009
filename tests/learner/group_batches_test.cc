#include "learner/group_batches.h"

#include <algorithm>

#include "learner/schedule.h"
#include "runtime/base/range.h"
#include "tests/support/status.h"

namespace troupe::learner {
namespace {

using ::testing::DoubleEq;
using ::testing::ElementsAre;

TEST(GroupBatchesTest, MinibatchesAreEvenAndKeepGroupsWhole) {
  EXPECT_THAT(Minibatches(4, 2, 2), ElementsAre(0, 0, 1, 1, 0, 0, 1, 1));
  EXPECT_THAT(Minibatches(1, 4, 2), ElementsAre(0, 0, 1, 1));
  for (int64_t prompts = 1; prompts < 8; ++prompts) {
    for (int64_t count = 1; count <= 3 * prompts; ++count) {
      const std::vector<int64_t> places = Minibatches(prompts, 3, count);
      for (int64_t i = 0; i < count; ++i)
        EXPECT_EQ(std::ranges::count(places, i), Share(3 * prompts, count, i).size());
    }
  }
}

TEST(GroupBatchesTest, AMicroBatchPaysForItsPromptOnce) {
  const std::vector<int32_t> first(4);
  const std::vector<int32_t> second(4);
  const std::vector<int32_t> brief(2);
  const std::vector<int32_t> lengthy(20);
  MicroBatches batches(10);
  for (int i = 0; i < 4; ++i) batches.Add(first, brief);
  batches.Add(second, lengthy);
  batches.Add(second, brief);
  std::vector<std::pair<int64_t, int64_t>> sizes;
  for (const auto& one : batches.all()) sizes.emplace_back(one.completions, one.tokens);
  EXPECT_THAT(sizes,
              ElementsAre(std::pair(3, 10), std::pair(1, 6), std::pair(1, 24), std::pair(1, 6)));
}

TEST(GroupBatchesTest, OnlyTheInnermostPrefixWithMixedRewardsMisleads) {
  const PromptGroup group = {0,
                             {1},
                             {{{1, 2, 3}, {}, 1},
                              {{1, 2, 4}, {}, 0},
                              {{1, 2}, {}, 0},
                              {{1, 5}, {}, 1},
                              {{7, 8}, {}, 1},
                              {{7, 9}, {}, 1}}};
  EXPECT_THAT(MisleadingPrefixes(group, 1), ElementsAre(2, 2, 0, 0, 0, 0));
  EXPECT_THAT(MisleadingPrefixes(group, 3), testing::Each(0));
}

TEST(ScheduleTest, WarmsUpAndThenFalls) {
  OptimizerConfig optimizer;
  optimizer.set_learning_rate(2);
  optimizer.set_final_factor(0.5);
  const auto rates = [&](const char* schedule, double warmup) {
    optimizer.set_schedule(schedule);
    optimizer.set_warmup_steps(warmup);
    std::vector<double> all(5);
    for (int step = 0; step < 5; ++step) all[step] = ScheduledRate(optimizer, step, 5);
    return all;
  };
  EXPECT_THAT(rates("constant", 4), ElementsAre(0.5, 1, 1.5, 2, 2));
  EXPECT_THAT(rates("linear", 0.2), ElementsAre(2, 2, 1.75, 1.5, 1.25));
  EXPECT_THAT(rates("cosine", 2), ElementsAre(1, 2, 2, DoubleEq(1.75), DoubleEq(1.25)));
}

TEST(CompletionsTest, ArriveAsTheyLeftOrNotAtAll) {
  const std::vector<PromptGroup> groups = {
      {7, {1, 2}, {{{3}, {-1}, 0.5}, {{4, 5}, {-2, -3}, std::nullopt}}},
      {9, {6}, {{{7, 7, 7}, {-4, -5, -6}, -1}, {{0}, {0}, 0}}}};
  wire::Fragment fragment;
  fragment.mutable_envs()->set_end(2);
  PackGroups(groups, fragment);
  std::vector<PromptGroup> arrived;
  ASSERT_OK(UnpackGroups(fragment, 2, arrived));
  EXPECT_EQ(arrived, groups);
  EXPECT_FALSE(UnpackGroups(fragment, 3, arrived).ok());
  for (int column = 0; column < fragment.columns_size(); ++column) {
    wire::Fragment damaged = fragment;
    damaged.mutable_columns(column)->mutable_data()->pop_back();
    EXPECT_TRUE(absl::IsDataLoss(UnpackGroups(damaged, 2, arrived))) << column;
  }
}

}  // namespace
}  // namespace troupe::learner
