#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "hwy/targets.h"
#include "models/network/simd_targets.h"

namespace troupe {

// Runs a test once on each of the fused back end's instruction sets that this CPU has.
class EveryTarget : public testing::TestWithParam<int64_t> {
 public:
  static std::vector<int64_t> Targets() {
    std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
    std::erase_if(targets, [](int64_t target) { return (target & TROUPE_SIMD_TARGETS) == 0; });
    return targets;
  }
  static std::string Name(const testing::TestParamInfo<int64_t>& info) {
    return hwy::TargetName(info.param);
  }

 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

#define TROUPE_ON_EVERY_TARGET(suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(EveryTarget::Targets()), EveryTarget::Name)

}  // namespace troupe
