// A config file, and then any number of --set flags, each behind a zero byte.

#include "absl/log/check.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "runtime/config/budget.h"
#include "runtime/config/config.h"
#include "tests/fuzz/target.h"

namespace troupe::fuzz {
namespace {

constexpr std::string_view kSeparator("\0", 1);

bool Refused(const absl::Status& status) {
  CHECK(status.ok() || (absl::IsInvalidArgument(status) && !status.message().empty())) << status;
  return !status.ok();
}

}  // namespace

std::string Name() { return "config"; }

std::vector<std::string> Seeds() {
  const auto join = [](std::initializer_list<std::string_view> parts) {
    return absl::StrJoin(parts, kSeparator);
  };
  return {ToToml(LoadConfig("seed", "").value().config),
          "seed = 0x1F # A comment\r\nenv = { id = 'Pendulum-v1', \"num_envs\" = 1_6 }\n",
          "\xEF\xBB\xBFmodel.hidden_sizes = [\n  8, +16,\n]\n[algorithm]\ngamma = 9.5e-1\n",
          "env.id = \"\"\"\nCart\\u0050ole-v1\"\"\"\ndevice = '''cpu'''\n",
          join({"[train]\nmax_lag = 2", "train.reproducible=false", "env.id=Acrobot-v1"}),
          join({"", "model.hidden_sizes=[32, 32]", "optimizer.learning_rate=3e-4"})};
}

bool Read(std::string_view input) {
  const std::vector<std::string_view> parts = absl::StrSplit(input, kSeparator);
  std::vector<Override> overrides;
  for (const std::string_view flag : std::span(parts).subspan(1)) {
    const absl::StatusOr<Override> change = ParseSetFlag(flag);
    if (Refused(change.status())) return false;
    overrides.push_back(*change);
  }
  const absl::StatusOr<LoadedConfig> loaded = LoadConfig("job.toml", parts.front(), overrides);
  if (Refused(loaded.status())) return false;
  CHECK_GT(FinalVersion(loaded->config), 0);
  CHECK_GT(MinibatchCount(loaded->config), 0);

  // Every process of a job, and every resume, reads what ToToml wrote.
  const absl::StatusOr<LoadedConfig> again = LoadConfig("config.toml", ToToml(loaded->config));
  CHECK_OK(again.status());
  CHECK(again->config.SerializeAsString() == loaded->config.SerializeAsString());
  CHECK_OK(CheckResumable(loaded->config, *again));
  return true;
}

}  // namespace troupe::fuzz
