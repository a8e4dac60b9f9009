#include "runtime/config/cosmos_file.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "runtime/config/cosmos_keys.h"
#include "runtime/config/input_limits.h"
#include "runtime/config/override.h"
#include "runtime/config/suggest.h"
#include "runtime/config/text.h"
#include "runtime/config/to_toml.h"

namespace troupe::config_internal {
namespace {

using Kind = Value::Kind;

// NaN for anything else.
double NumberOf(const Value& value) {
  if (value.kind == Kind::kInteger) return static_cast<double>(value.integer);
  return value.kind == Kind::kFloat ? value.real : NAN;
}

bool IsCosmosTable(const std::string& path) {
  const std::string prefix = path + ".";
  return IsCosmosKey(prefix) ||
         std::ranges::any_of(AllCosmosKeys(), [&](auto& key) { return key.starts_with(prefix); });
}

// The right name in the wrong table is likelier than a misspelling.
std::string Suggestion(const std::string& prefix, const std::string& name) {
  std::vector<std::string> siblings;
  for (const std::string& key : AllCosmosKeys()) {
    if (key.ends_with("." + name)) return absl::StrCat(" (did you mean \"", key, "\"?)");
    if (!key.starts_with(prefix)) continue;
    siblings.push_back(key.substr(prefix.size(), key.find('.', prefix.size()) - prefix.size()));
  }
  return DidYouMean(name, siblings);
}

}  // namespace

std::string TomlText(const Value& value) {
  switch (value.kind) {
    case Kind::kBool:
      return value.boolean ? "true" : "false";
    case Kind::kInteger:
      return absl::StrCat(value.integer);
    case Kind::kFloat:
      if (!std::isfinite(value.real)) return absl::StrCat(value.real);
      return value.real == std::trunc(value.real) && std::abs(value.real) < 1e15
                 ? absl::StrCat(static_cast<int64_t>(value.real))
                 : FloatText(value.real);
    case Kind::kString:
      return StringText(value.text);
    case Kind::kDateTime:
      return "1970-01-01";  // Only its kind is kept, and no key takes one.
    case Kind::kList:
    case Kind::kTable:
      break;
  }
  const bool list = value.kind == Kind::kList;
  const auto add = [&](std::string* out, const Value& item) {
    absl::StrAppend(out, list ? "" : StringText(item.name) + " = ", TomlText(item));
  };
  return absl::StrCat(list ? "[" : "{", absl::StrJoin(value.items, ", ", add), list ? "]" : "}");
}

CosmosFile::CosmosFile(std::string name, Value root)
    : name_(std::move(name)), root_(std::move(root)) {}

absl::Status CosmosFile::Apply(const Override& change) {
  const std::string origin = Printable(change.origin, 120);
  absl::StatusOr<Value> value = ReadUntypedOverride(change.value);
  if (std::ranges::count(change.key, '.') >= kMaxDepth || !IsUtf8(change.key))
    value = absl::InvalidArgumentError("the key is too deep, or is not UTF-8; retype it");
  if (!value.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat(origin, ": ", Printable(change.key, 200), ": ", value.status().message()));
  }
  Value* place = &root_;
  for (const std::string_view name : absl::StrSplit(change.key, '.')) {
    if (place->kind != Kind::kTable) place->items.clear();
    place->kind = Kind::kTable;
    const auto item = std::ranges::find(place->items, name, &Value::name);
    place = item == place->items.end() ? &place->items.emplace_back() : &*item;
    place->name = name;
  }
  value->name = place->name;
  *place = *std::move(value);
  flags_[change.key] = origin;
  return absl::OkStatus();
}

const Value* CosmosFile::Peek(std::string_view path) const {
  const Value* value = &root_;
  for (const std::string_view name : absl::StrSplit(path, '.')) {
    const auto item = std::ranges::find(value->items, name, &Value::name);
    if (item == value->items.end()) return nullptr;
    value = &*item;
  }
  return value;
}

const Value* CosmosFile::Take(std::string_view path) {
  taken_.emplace(path);
  return Peek(path);
}

bool CosmosFile::Flag(std::string_view path, bool fallback) {
  const Value* value = Take(path);
  if (value == nullptr) return fallback;
  if (value->kind == Kind::kBool) return value->boolean;
  Fail(path, "give true or false, without quotes");
  return fallback;
}

double CosmosFile::Number(std::string_view path, double fallback) {
  const Value* value = Take(path);
  if (value == nullptr) return fallback;
  if (std::isfinite(NumberOf(*value))) return NumberOf(*value);
  Fail(path, "give a number, without quotes");
  return fallback;
}

int64_t CosmosFile::Count(std::string_view path, int64_t fallback, int64_t least, int64_t most) {
  const Value* value = Take(path);
  if (value == nullptr) return fallback;
  const double number = NumberOf(*value);
  if (number >= static_cast<double>(least) && number <= static_cast<double>(most) &&
      number == std::floor(number)) {
    return static_cast<int64_t>(number);
  }
  Fail(path, absl::StrCat("give a whole number from ", least, " to ", most, ", without quotes"));
  return fallback;
}

std::string CosmosFile::Text(std::string_view path, std::string_view fallback) {
  const Value* value = Take(path);
  if (value != nullptr && value->kind == Kind::kString) return value->text;
  if (value != nullptr) Fail(path, "give one text, in double quotes");
  return std::string(fallback);
}

std::string CosmosFile::Choice(std::string_view path,
                               std::initializer_list<std::string_view> choices) {
  std::string text = Text(path, *choices.begin());
  if (std::ranges::count(choices, text) > 0) return text;
  Fail(path, absl::StrCat("Troupe does not have \"", Printable(text), "\"; use \"",
                          absl::StrJoin(choices, "\" or \""), "\""));
  return std::string(*choices.begin());
}

std::vector<std::string> CosmosFile::Texts(std::string_view path) {
  const Value* value = Take(path);
  if (value == nullptr) return {};
  std::vector<std::string> texts;
  for (const Value& item :
       value->kind == Kind::kList ? std::span(value->items) : std::span(value, 1)) {
    if (item.kind != Kind::kString) Fail(path, "give a text in double quotes, or a list of them");
    if (!item.text.empty()) texts.push_back(item.text);
  }
  return texts;
}

std::string CosmosFile::Origin(std::string_view path) const {
  const std::string key = Printable(path, 200);
  for (const auto& [set, flag] : flags_) {
    if (set == path || set.starts_with(absl::StrCat(path, ".")))
      return absl::StrCat(flag, ": ", key);
  }
  const Value* value = Peek(path);
  return value == nullptr ? absl::StrCat(name_, ": ", key, " (Cosmos-RL's default)")
                          : absl::StrCat(name_, ":", value->line, ": ", key);
}

void CosmosFile::Fail(std::string_view path, std::string_view message) {
  const Value* value = Peek(path);
  errors_.emplace(value == nullptr ? 0 : value->line, absl::StrCat(Origin(path), ": ", message));
}

std::vector<std::string> CosmosFile::Sweep() {
  std::vector<std::string> unread;
  Sweep(root_, "", unread);
  return unread;
}

void CosmosFile::Sweep(const Value& table, const std::string& prefix,
                       std::vector<std::string>& unread) {
  for (const Value& item : table.items) {
    // Later ones would not be shown, and suggestions for a whole megabyte are slow.
    if (errors_.size() > kMaxErrors) return;
    // A quoted name with a dot in it must not pass for a path.
    const bool dotted = item.name.find('.') != std::string::npos;
    const std::string path = prefix + (dotted ? StringText(item.name) : item.name);
    if (taken_.contains(path)) continue;
    if (item.kind == Kind::kTable && IsCosmosTable(path)) {
      Sweep(item, path + ".", unread);
    } else if (IsCosmosKey(path)) {
      unread.push_back(Printable(path, 200));
    } else {
      errors_.emplace(
          item.line,
          absl::StrCat(name_, ":", item.line, ": ", Printable(path, 200), ": ",
                       IsCosmosTable(path)
                           ? "this is a table; set its keys"
                           : absl::StrCat("unknown key", Suggestion(prefix, item.name),
                                          "; correct or remove it, or put it under [custom] if "
                                          "it is for a launcher")));
    }
  }
}

absl::Status CosmosFile::status() const {
  std::vector<std::string> lines;
  for (const auto& [line, error] : errors_ | std::views::take(kMaxErrors)) lines.push_back(error);
  return lines.empty() ? absl::OkStatus() : absl::InvalidArgumentError(absl::StrJoin(lines, "\n"));
}

}  // namespace troupe::config_internal
