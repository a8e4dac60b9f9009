#include "runtime/metrics/metrics_log.h"

#include <limits>

#include "runtime/metrics/record.h"
#include "runtime/store/run_files.h"
#include "tests/runtime/store_fixture.h"

namespace troupe {
namespace {

constexpr int64_t kLatest = std::numeric_limits<int64_t>::max();
constexpr size_t kMebibyte = 1 << 20;

// Iterations 1 to `count`, in lines of exactly `width` bytes.
std::string Lines(int count, size_t width = 32) {
  std::string text;
  for (int iteration = 1; iteration <= count; ++iteration) {
    std::string line = absl::StrCat(R"({"iteration":)", iteration);
    line.resize(width - 2, ' ');
    text += line + "}\n";
  }
  return text;
}

class MetricsLogTest : public StoreFixture {
 protected:
  absl::Status Append(int64_t iteration, double loss) {
    wire::Record record;
    record.set_iteration(iteration);
    AddMetric(record, "loss", loss);
    return log_.Append({&record, 1});
  }

  std::string Text() const { return Must(store_->Read(run_files::kMetrics)); }

  void ExpectRewinds(const std::string& text, int64_t to, int kept, size_t width = 32) {
    ASSERT_OK(Write(run_files::kMetrics, text));
    EXPECT_EQ(Must(log_.Rewind(to)), kept);
    EXPECT_TRUE(Text() == Lines(kept, width)) << text.size() << " bytes, rewound to " << to;
  }

  MetricsLog log_{*store_, 100};
};

TEST_F(MetricsLogTest, WritesALineOfJsonForEachIteration) {
  ASSERT_OK(Append(1, 0.5));
  ASSERT_OK(Append(2, 9));
  EXPECT_EQ(Must(log_.Rewind(1)), 1);
  ASSERT_OK(Append(2, std::numeric_limits<double>::quiet_NaN()));
  EXPECT_EQ(Text(), R"({"iteration":1,"env_steps":100,"loss":0.5}
{"iteration":2,"env_steps":200,"loss":null}
)");
}

TEST_F(MetricsLogTest, AFullDiskLeavesNoPartOfALineOrEvent) {
  EXPECT_FALSE(WithRoomFor(20, [&] { return Append(1, 0.5); }).ok());
  ASSERT_OK(Append(2, 0.5));
  EXPECT_EQ(Text(), "{\"iteration\":2,\"env_steps\":200,\"loss\":0.5}\n");
  const std::string events = Must(store_->Read(absl::StrCat(
      run_files::kTensorBoard, "/", Must(store_->List(run_files::kTensorBoard)).at(0))));
  EXPECT_THAT(events, testing::HasSubstr("brain.Event:2"));
  EXPECT_EQ(events.find("loss"), events.rfind("loss"));
}

TEST_F(MetricsLogTest, RewindsAMissingFileToZero) { EXPECT_EQ(Must(log_.Rewind(5)), 0); }

TEST_F(MetricsLogTest, RewindDropsLaterLines) {
  for (int to = 0; to <= 4; ++to) ExpectRewinds(Lines(3), to, std::min(to, 3));
}

TEST_F(MetricsLogTest, RewindDropsALineThatIsTornAnywhere) {
  for (int size = 0; size <= 96; ++size)
    ExpectRewinds(Lines(3).substr(0, size), kLatest, size / 32);
}

TEST_F(MetricsLogTest, RewindDropsWhatAPowerLossLeft) {
  ExpectRewinds(Lines(2) + "\n{}\n[1]\n" + std::string(2 * kMebibyte + 5, '\0'), kLatest, 2);
}

TEST_F(MetricsLogTest, RewindReachesFarBackInALargeFile) {
  // A mebibyte from the end is a line's first byte, its middle, and its newline.
  for (const size_t width : {1024, 1000, 1025}) {
    const int edge = 2500 - static_cast<int>(kMebibyte / width);
    for (const int to : {0, 1, edge - 1, edge, edge + 1, 2500}) {
      ExpectRewinds(Lines(2500, width), to, to, width);
    }
  }
}

}  // namespace
}  // namespace troupe
