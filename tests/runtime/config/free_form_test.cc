#include <algorithm>
#include <string>
#include <vector>

#include "runtime/config/config.h"
#include "tests/support/status.h"

namespace troupe {
namespace {

absl::StatusOr<LoadedConfig> Load(std::string_view text,
                                  const std::vector<std::string>& sets = {}) {
  std::vector<Override> overrides(sets.size());
  std::ranges::transform(sets, overrides.begin(),
                         [](const std::string& set) { return Must(ParseSetFlag(set)); });
  return LoadConfig("job.toml", text, overrides);
}

TEST(FreeForm, KeepsTypesAndOrderThroughARunsConfig) {
  const Config config = Must(Load(R"(
    [env.kwargs]
    z = 1
    a = 1.0
    "odd key" = [[1, -inf], ["x\n\"", true], {}]
    inner.deep = 9007199254740993
    [[env.wrappers]]
    id = "TimeLimit"
    max_episode_steps = 5)"))
                            .config;
  EXPECT_EQ(config.env().kwargs(), R"({z = 1, a = 1.0, "odd key" = [[1, -inf], ["x\u000A\"", )"
                                   R"(true], {}], inner = {deep = 9007199254740993}})");
  EXPECT_EQ(config.env().wrappers(), R"([{id = "TimeLimit", max_episode_steps = 5}])");
  EXPECT_EQ(ToToml(Must(Load(ToToml(config))).config), ToToml(config));
}

TEST(FreeForm, AFlagSetsOneKeyOrTheWhole) {
  const auto env = [](const std::vector<std::string>& sets) {
    return Must(Load("env.kwargs = {b = 1, a = 2}", sets)).config.env();
  };
  EXPECT_EQ(env({"env.kwargs.b=True", "env.kwargs.c.d=8x8", "env.kwargs.e=[1,2.5]"}).kwargs(),
            R"({b = true, a = 2, c = {d = "8x8"}, e = [1, 2.5]})");
  EXPECT_EQ(env({"env.kwargs={c = 3}"}).kwargs(), "{c = 3}");
  EXPECT_FALSE(env({"env.kwargs={}"}).has_kwargs());
  EXPECT_EQ(env({"env.wrappers=ClipAction,my:Own"}).wrappers(), R"(["ClipAction", "my:Own"])");
}

TEST(FreeForm, RefusesWhatItCannotKeep) {
  EXPECT_THAT(Load("env.kwargs = 'g=1'"), FailsWith("job.toml:1: env.kwargs: expected a table"));
  EXPECT_THAT(Load("[env.wrappers]\nid = 'x'"), FailsWith("[[env.wrappers]]"));
  EXPECT_THAT(Load("env.kwargs.day = 2020-01-01"), FailsWith("put that in quotes"));
  EXPECT_THAT(Load("env.kwargs.a = [[[[[[[[1]]]]]]]]"), FailsWith("nested over 8 deep"));
  EXPECT_THAT(Load("env.kwargs.a = 1", {"env.kwargs.a.b=2"}), FailsWith("a is not a table"));
  EXPECT_THAT(Load("", {"env.wrappers.id=x"}), FailsWith("set it whole"));
}

TEST(FreeForm, AResumeCannotChangeIt) {
  EXPECT_THAT(CheckResumable(Must(Load("env.kwargs.g = 1")).config, Must(Load("env.kwargs.g = 2"))),
              FailsWith("from {g = 1} to {g = 2}"));
}

}  // namespace
}  // namespace troupe
