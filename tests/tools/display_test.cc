#include "tools/job/display.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <utility>
#include <vector>

namespace troupe {
namespace {

using testing::EndsWith;

RunStatus HeldUp(std::vector<std::string> names, std::string reason) {
  RunStatus status;
  status.state = "running";
  status.env_steps = 128;
  status.total_env_steps = 512;
  status.steps_per_second = 0.04;
  status.waiting_for = std::move(names);
  status.waiting_reason = std::move(reason);
  return status;
}

TEST(ProgressLine, NamesTheWorkOfASlowLanguageIteration) {
  EXPECT_EQ(ProgressLine(HeldUp({"rollout 0", "rollout 1"}, "busy"), LANGUAGE),
            " 25%  128 completions  0.04 completions/s  generating");
  EXPECT_THAT(ProgressLine(HeldUp({"policy 0"}, "busy"), LANGUAGE), EndsWith("/s  learning"));
  EXPECT_THAT(ProgressLine(HeldUp({"policy 0", "rollout 1"}, "busy"), LANGUAGE),
              EndsWith("/s  generating and learning"));
  EXPECT_THAT(ProgressLine(HeldUp({"rollout 0"}, "no trajectories have come"), LANGUAGE),
              EndsWith("/s  syncing weights"));
  RunStatus validating = HeldUp({"rollout 0"}, "busy");
  validating.state = "evaluating";
  EXPECT_THAT(ProgressLine(validating, LANGUAGE), EndsWith("completions  evaluating"));
}

TEST(ProgressLine, NamesWhoeverHoldsAJobUpOtherwise) {
  EXPECT_THAT(ProgressLine(HeldUp({"rollout 1"}, "silent"), LANGUAGE),
              EndsWith("waiting for rollout 1 (silent)"));
  EXPECT_THAT(ProgressLine(HeldUp({"rollout 1"}, "busy"), ENVIRONMENT),
              EndsWith("waiting for rollout 1 (busy)"));
  RunStatus evaluating = HeldUp({"rollout 1"}, "busy");
  evaluating.state = "evaluating";
  EXPECT_THAT(ProgressLine(evaluating, ENVIRONMENT), EndsWith("steps  evaluating"));
}

}  // namespace
}  // namespace troupe
