#include "rollout/managed/table.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "runtime/config/config.h"
#include "runtime/config/suggest.h"
#include "runtime/config/text.h"

namespace troupe::managed {

struct Table::Reading {
  const LoadedConfig& loaded;
  std::map<std::string, const TaskSetting*, std::less<>> settings = {};
  std::set<std::string> read = {};
  std::map<std::string, std::vector<std::string>> asked = {};  // The keys of each table.
  absl::Status error = {};

  void Ask(const std::string& table, std::string_view key) {
    if (std::ranges::count(asked[table], key) == 0) asked[table].emplace_back(key);
  }
};

Table::Table(const LoadedConfig& loaded) : reading_(std::make_shared<Reading>(Reading{loaded})) {
  for (const TaskSetting& setting : loaded.config.task())
    reading_->settings.emplace(setting.path(), &setting);
}

std::string Table::PathOf(std::string_view key) const {
  return absl::StrCat(path_, path_.empty() || key.empty() ? "" : ".", key);
}

Table Table::Child(std::string_view name) const {
  reading_->Ask(path_, name);
  Table child = *this;
  child.path_ = PathOf(name);
  return child;
}

std::vector<Table> Table::Children() const {
  std::vector<Table> children;
  std::vector<std::string> names;
  std::map<std::string, int> keys;
  for (const TaskSetting& setting : reading_->loaded.config.task()) {
    std::string_view rest = setting.path();
    if (!absl::ConsumePrefix(&rest, path_ + ".") || rest.find('.') == std::string_view::npos)
      continue;
    const std::string name(rest.substr(0, rest.find('.')));
    if (keys[name]++ == 0) names.push_back(name);
    if (!Child(name).Flag("enabled", true)) reading_->read.emplace(setting.path());
  }
  for (const std::string& name : names) {
    const Table child = Child(name);
    // Otherwise a misspelt ablation would be the baseline.
    if (keys[name] == 1 && child.Has("enabled")) {
      std::vector<std::string> others = names;
      std::erase(others, name);
      child.Fail("enabled", "the task has no such term" + DidYouMean(name, others));
    } else if (child.Flag("enabled", true)) {
      children.push_back(child);
    }
  }
  return children;
}

const TaskSetting* Table::Find(std::string_view key, bool required) const {
  reading_->Ask(path_, key);
  const auto found = reading_->settings.find(PathOf(key));
  if (found != reading_->settings.end()) {
    reading_->read.insert(found->first);
    return found->second;
  }
  if (const auto inner = reading_->settings.lower_bound(PathOf(key) + ".");
      inner != reading_->settings.end() && inner->first.starts_with(PathOf(key) + ".") &&
      key != "enabled") {
    Fail(key, "give a value, or a list in the scene's order, and not a table");
  }
  if (required) Fail(key, "this key is missing; add it");
  return nullptr;
}

bool Table::Has(std::string_view key) const { return Find(key) != nullptr; }

bool Table::HasText(std::string_view key) const { return Has(key) && Find(key)->texts_size() > 0; }

double Table::Number(std::string_view key, std::optional<double> otherwise, double low,
                     double high) const {
  return Numbers(key, 1, otherwise, low, high)[0];
}

int Table::Count(std::string_view key, int otherwise, int low, int high) const {
  const double value = Number(key, otherwise, low, high);
  if (value != std::floor(value)) Fail(key, "give a whole number");
  return static_cast<int>(value);
}

std::vector<double> Table::Numbers(std::string_view key, int size, std::optional<double> otherwise,
                                   double low, double high) const {
  std::vector<double> numbers(size, otherwise.value_or(std::max(low, std::min(1.0, high))));
  const TaskSetting* setting = Find(key, !otherwise);
  if (setting == nullptr) return numbers;
  const auto& given = setting->numbers();
  if (setting->row_size() > 0 || given.size() != (setting->is_list() ? size : 1)) {
    Fail(key, size == 1 ? "give one number, without quotes"
                        : absl::StrCat("give one number, or a list of ", size));
  } else if (std::ranges::min(given) < low || std::ranges::max(given) > high) {
    Fail(key, absl::StrCat("give from ", low, " to ", high));
  } else {
    for (int i = 0; i < size; ++i) numbers[i] = given[setting->is_list() ? i : 0];
  }
  return numbers;
}

std::pair<std::vector<double>, std::vector<double>> Table::Bounds(int size, bool open) const {
  if (open && !Has("low") && !Has("high")) Fail("high", "give low, high or both");
  const std::vector<double> low =
      Numbers("low", size, open ? std::optional(-kLargest) : std::nullopt);
  const std::vector<double> high =
      Numbers("high", size, open ? std::optional(kLargest) : std::nullopt);
  if (!std::ranges::equal(low, high, std::less_equal())) Fail("low", "it is above high; swap them");
  return {low, high};
}

std::pair<double, double> Table::Ends(std::string_view key, double low) const {
  if (const TaskSetting* setting = Find(key, true);
      setting != nullptr &&
      (setting->numbers_size() != 2 || setting->numbers(0) == setting->numbers(1))) {
    Fail(key, "give both ends, the lower first, such as [0, 1]");
  }
  return Interval(key, {}, low);
}

std::pair<double, double> Table::Interval(std::string_view key, std::optional<double> otherwise,
                                          double low) const {
  const std::vector<double> ends = Numbers(key, 2, otherwise, low);
  if (ends[0] > ends[1]) Fail(key, "give the lower end first");
  return {ends[0], ends[1]};
}

std::vector<std::vector<double>> Table::Rows(std::string_view key, int size) const {
  std::vector<std::vector<double>> rows;
  const TaskSetting* setting = Find(key);
  if (setting == nullptr) return rows;
  const auto& given = setting->numbers();
  if (setting->row_size() != size) {
    if (!setting->is_list() || !given.empty() || setting->texts_size() > 0)
      Fail(key, absl::StrCat("give a list of rows, each a list of ", size, " numbers"));
  } else if (std::ranges::any_of(given, [](double x) { return std::abs(x) > kLargest; })) {
    Fail(key, absl::StrCat("give from ", -kLargest, " to ", kLargest));
  } else {
    for (auto row = given.begin(); row != given.end(); row += size)
      rows.emplace_back(row, row + size);
  }
  return rows;
}

bool Table::Flag(std::string_view key, bool otherwise) const {
  const TaskSetting* setting = Find(key);
  if (setting != nullptr && !setting->has_flag()) Fail(key, "give true or false");
  return setting == nullptr ? otherwise : setting->flag();
}

std::string Table::Text(std::string_view key) const {
  const std::vector<std::string> texts = Texts(key);
  if (texts.size() == 1) return texts[0];
  if (Find(key, true) != nullptr) Fail(key, "give one text");
  return "";
}

std::vector<std::string> Table::Texts(std::string_view key) const {
  const TaskSetting* setting = Find(key);
  if (setting == nullptr) return {};
  if (setting->has_flag() || setting->numbers_size() > 0) Fail(key, "give text in quotes");
  return {setting->texts().begin(), setting->texts().end()};
}

int Table::Choice(std::string_view key, const std::vector<std::string>& choices,
                  std::optional<int> otherwise) const {
  const std::vector<std::string> texts = Texts(key);
  if (texts.size() == 1) return IndexOf(key, texts[0], choices);
  if (Has(key) || !otherwise) Fail(key, absl::StrCat("give one of ", absl::StrJoin(choices, ", ")));
  return otherwise.value_or(0);
}

int Table::IndexOf(std::string_view key, const std::string& text,
                   const std::vector<std::string>& choices) const {
  const auto found = std::ranges::find(choices, text);
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  Fail(key, absl::StrCat("there is no \"", Printable(text), "\"", DidYouMean(text, choices),
                         "; use one of ", absl::StrJoin(choices, ", "),
                         text.find('.') == std::string::npos
                             ? ""
                             : ". If its term is not enabled, turn this one off too"));
  return 0;
}

void Table::Fail(std::string_view key, std::string_view cause) const {
  const std::string path = "task." + PathOf(key);
  const LoadedConfig& loaded = reading_->loaded;
  // A key that is missing is blamed on the place of its table.
  auto origin = loaded.origins.find(path);
  if (origin == loaded.origins.end()) origin = loaded.origins.lower_bound("task." + path_);
  const bool near = origin != loaded.origins.end() && origin->first.starts_with("task." + path_);
  reading_->error.Update(absl::InvalidArgumentError(
      absl::StrCat(near ? origin->second : loaded.source_name, ": ", path, ": ", cause)));
}

absl::Status Table::Finish() const {
  for (const TaskSetting& setting : reading_->loaded.config.task()) {
    const std::string& path = setting.path();
    if (reading_->read.contains(path)) continue;
    // The innermost table that was read, and the name in it that was not.
    std::string table = path;
    std::string name;
    do {
      const size_t dot = table.rfind('.');
      name = table.substr(dot + 1);
      table.resize(dot == std::string::npos ? 0 : dot);
    } while (!table.empty() && !reading_->asked.contains(table));
    const std::vector<std::string>& known = reading_->asked[table];
    const bool misplaced = std::ranges::count(known, name) > 0;
    const std::string hint = misplaced ? "" : DidYouMean(name, known);
    // After another error a key may merely not have been reached, but a misspelling is its cause.
    if (hint.empty() && !reading_->error.ok()) continue;
    return reading_->loaded.Error(
        "task." + path,
        misplaced
            ? absl::StrCat(
                  name,
                  " is a table where a key belongs, or a key where a table does; see docs/tasks.md")
            : absl::StrCat("unknown key", hint, "; [task", table.empty() ? "" : ".", table,
                           "] takes ",
                           known.empty() ? "a table for each term" : absl::StrJoin(known, ", ")));
  }
  return reading_->error;
}

}  // namespace troupe::managed
