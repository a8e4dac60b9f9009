#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/config/budget.h"
#include "runtime/config/config.h"
#include "runtime/config/schema.h"
#include "runtime/config/text.h"
#include "runtime/config/to_toml.h"

namespace troupe {
namespace {

std::string Show(const std::string& value) {
  return value.empty() ? "unset" : Printable(value, 120);
}

// With no folders, since a file may move.
std::string FunctionsOf(const Config& config) {
  return absl::StrJoin(config.reward().functions(), ", ",
                       [](std::string* out, const std::string& function) {
                         *out += function.substr(function.rfind('/') + 1);
                       });
}

}  // namespace

absl::Status CheckResumable(const Config& saved, const LoadedConfig& wanted) {
  const bool language = TrainsLanguageModel(saved);
  if (language != TrainsLanguageModel(wanted.config)) {
    return wanted.Error("model.name_or_path",
                        absl::StrCat("the checkpoint is of ",
                                     language ? "a language model" : "an environment's policy",
                                     ", and this job is not; use the run's own config, or start a "
                                     "new job"));
  }
  std::vector<std::string> lines;
  for (const config_internal::Key* key : config_internal::AllKeys()) {
    const bool fixed = !key->may_change || (language && key->FixedForLanguage());
    if (key->is_table || !fixed || !key->AppliesTo(saved)) continue;
    const std::string before = config_internal::ValueText(saved, *key);
    const std::string after = config_internal::ValueText(wanted.config, *key);
    if (before == after) continue;
    const std::string cause =
        absl::StrCat("a resume cannot change this from ", Show(before), " to ", Show(after),
                     wanted.origins.contains(key->path) ? "" : " (the default)",
                     "; keep the saved value, or start a new job");
    lines.emplace_back(wanted.Error(key->path, cause).message());
  }
  if (FunctionsOf(saved) != FunctionsOf(wanted.config)) {
    const std::string cause =
        absl::StrCat("a resume may move their files, but cannot change the functions from ",
                     Show(FunctionsOf(saved)), " to ", Show(FunctionsOf(wanted.config)),
                     "; keep the saved ones, or start a new job");
    lines.emplace_back(wanted.Error("reward.functions", cause).message());
  }
  const auto same = [](const TaskSetting& a, const TaskSetting& b) {
    return a.SerializeAsString() == b.SerializeAsString();
  };
  const auto [was, is] = std::ranges::mismatch(saved.task(), wanted.config.task(), same);
  if (was != saved.task().end() || is != wanted.config.task().end()) {
    const TaskSetting& changed = is != wanted.config.task().end() ? *is : *was;
    lines.emplace_back(wanted
                           .Error(absl::StrCat("task.", changed.path()),
                                  "a resume cannot change the task, or the order of its keys; keep "
                                  "the saved one, or start a new job")
                           .message());
  }
  return lines.empty() ? absl::OkStatus() : absl::InvalidArgumentError(absl::StrJoin(lines, "\n"));
}

}  // namespace troupe
