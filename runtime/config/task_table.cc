#include "runtime/config/task_table.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "runtime/base/status.h"
#include "runtime/config/input_limits.h"
#include "runtime/config/override.h"
#include "runtime/config/to_toml.h"

namespace troupe::config_internal {
namespace {

using Kind = Value::Kind;

bool IsPlainPath(std::string_view path) {
  const std::vector<std::string_view> names = absl::StrSplit(path, '.');
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; };
  return std::ssize(names) < kMaxDepth / 2 && std::ranges::all_of(
                                                  names,
                                                  [&](std::string_view name) {
                                                    return !name.empty() && name.size() <= 64 &&
                                                           std::ranges::all_of(name, plain);
                                                  });
}

bool Append(const Value& value, TaskSetting& setting) {
  if (value.kind == Kind::kString) setting.add_texts(value.text);
  if (value.kind == Kind::kInteger) setting.add_numbers(static_cast<double>(value.integer));
  if (value.kind == Kind::kFloat) setting.add_numbers(value.real);
  return value.kind == Kind::kString || value.kind == Kind::kInteger ||
         (value.kind == Kind::kFloat && std::isfinite(value.real));
}

// A list of lists, such as a schedule.
bool AppendRows(const Value& rows, TaskSetting& setting) {
  setting.set_row_size(static_cast<int>(rows.items[0].items.size()));
  const auto append = [&](const Value& item) { return Append(item, setting); };
  return std::ranges::all_of(rows.items,
                             [&](const Value& row) {
                               return row.kind == Kind::kList &&
                                      std::ssize(row.items) == setting.row_size() &&
                                      std::ranges::all_of(row.items, append);
                             }) &&
         setting.row_size() > 0 && setting.texts_size() == 0;
}

}  // namespace

absl::Status SetTaskKey(const std::string& path, const Value& value, Config& config) {
  if (!IsPlainPath(path)) {
    return absl::InvalidArgumentError(
        "name tables and keys with up to 64 letters, digits, _ and -, at most 7 deep");
  }
  TaskSetting setting;
  setting.set_path(path);
  setting.set_is_list(value.kind == Kind::kList);
  if (value.kind == Kind::kTable)
    return absl::InvalidArgumentError("the table is empty; give it keys, or remove it");
  if (setting.is_list() && !value.items.empty() && value.items[0].kind == Kind::kTable) {
    return absl::InvalidArgumentError(
        absl::StrCat("give each term a table with a name, as in [task.", path, ".NAME]"));
  }
  if (value.kind == Kind::kBool) {
    setting.set_flag(value.boolean);
  } else if (setting.is_list() && !value.items.empty() && value.items[0].kind == Kind::kList) {
    if (!AppendRows(value, setting))
      return absl::InvalidArgumentError("give rows of finite numbers, all of one length");
  } else if (!std::ranges::all_of(setting.is_list() ? std::span(value.items) : std::span(&value, 1),
                                  [&](const Value& item) { return Append(item, setting); }) ||
             (setting.texts_size() > 0 && setting.numbers_size() > 0)) {
    return absl::InvalidArgumentError(
        "give true, false, a finite number, a text, or a list of numbers or of texts");
  }
  for (TaskSetting& old : *config.mutable_task()) {
    if (old.path() == path) {
      old = std::move(setting);
      return absl::OkStatus();
    }
    if (old.path().starts_with(path + ".") || path.starts_with(absl::StrCat(old.path(), "."))) {
      return absl::InvalidArgumentError(
          absl::StrCat("it clashes with task.", old.path(), "; set one key at a time"));
    }
  }
  if (config.task_size() == kMaxTaskSettings) {
    return absl::InvalidArgumentError(
        absl::StrCat("a task may have ", kMaxTaskSettings, " keys; remove some"));
  }
  // Last in the innermost of its tables that exists, which is where TOML would read it back.
  auto& settings = *config.mutable_task();
  int place = settings.size();
  for (size_t dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1)) {
    for (int i = 0; i < settings.size(); ++i) {
      if (settings[i].path().starts_with(std::string_view(path).substr(0, dot + 1))) place = i + 1;
    }
  }
  *settings.Add() = std::move(setting);
  std::rotate(settings.pointer_begin() + place, settings.pointer_end() - 1, settings.pointer_end());
  return absl::OkStatus();
}

absl::Status OverrideTaskKey(const std::string& path, std::string_view text, Config& config) {
  // Read as for a key that is not a string, which takes text only when nothing else fits.
  const bool list = text.starts_with('[') ||
                    (text.find(',') != std::string_view::npos && text[0] != '"' && text[0] != '\'');
  TROUPE_ASSIGN_OR_RETURN(const Value value,
                          ReadOverride(*FindKey(list ? "model.hidden_sizes" : "seed"), text));
  return SetTaskKey(path, value, config);
}

std::string TaskValueText(const TaskSetting& setting) {
  if (setting.has_flag()) return setting.flag() ? "true" : "false";
  std::vector<std::string> items;
  for (const double number : setting.numbers()) items.push_back(FloatText(number));
  for (const std::string& text : setting.texts()) items.push_back(StringText(text));
  if (setting.row_size() > 0) {
    std::vector<std::string> rows;
    for (auto row = items.begin(); row != items.end(); row += setting.row_size())
      rows.push_back(absl::StrCat("[", absl::StrJoin(row, row + setting.row_size(), ", "), "]"));
    items = std::move(rows);
  }
  return setting.is_list() ? absl::StrCat("[", absl::StrJoin(items, ", "), "]") : items.at(0);
}

}  // namespace troupe::config_internal
