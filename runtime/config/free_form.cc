#include "runtime/config/free_form.h"

#include <algorithm>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "runtime/base/status.h"
#include "runtime/config/input_limits.h"
#include "runtime/config/override.h"
#include "runtime/config/text.h"
#include "runtime/config/to_toml.h"
#include "runtime/config/toml_reader.h"

namespace troupe::config_internal {
namespace {

using Kind = Value::Kind;

// With the brackets of the list that may hold it, a value must stay within what can be read back.
constexpr int kMaxNesting = kMaxDepth / 2;

absl::Status TooDeep() {
  return absl::InvalidArgumentError(
      absl::StrCat("it is nested over ", kMaxNesting, " deep; flatten it"));
}

std::string NameText(const std::string& name) {
  const auto bare = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; };
  return !name.empty() && std::ranges::all_of(name, bare) ? name : StringText(name);
}

absl::StatusOr<std::string> InlineText(const Value& value, int depth) {
  switch (value.kind) {
    case Kind::kBool:
      return value.boolean ? "true" : "false";
    case Kind::kInteger:
      return absl::StrCat(value.integer);
    case Kind::kFloat:
      return FloatText(value.real);
    case Kind::kString:
      return StringText(value.text);
    case Kind::kDateTime:
      return absl::InvalidArgumentError("it holds a date or a time; put that in quotes");
    case Kind::kList:
    case Kind::kTable:
      break;
  }
  if (depth == kMaxNesting) return TooDeep();
  const bool table = value.kind == Kind::kTable;
  // Python's dicts keep the order of the file.
  std::vector<const Value*> items;
  for (const Value& item : value.items) items.push_back(&item);
  std::ranges::stable_sort(items, {},
                           [](const Value* item) { return std::pair(item->line, item->column); });
  std::vector<std::string> texts;
  for (const Value* item : items) {
    TROUPE_ASSIGN_OR_RETURN(const std::string text, InlineText(*item, depth + 1));
    texts.push_back(table ? absl::StrCat(NameText(item->name), " = ", text) : text);
  }
  return absl::StrCat(table ? "{" : "[", absl::StrJoin(texts, ", "), table ? "}" : "]");
}

absl::StatusOr<Value> Current(const Key& key, const Config& config) {
  const std::string text = ValueText(config, key);
  if (text.empty()) return Value();
  TROUPE_ASSIGN_OR_RETURN(Value root, ReadToml(key.path, "value = " + text));
  return std::move(root.items.front());
}

absl::Status SetWithin(Value& table, std::string_view path, Value value) {
  const std::vector<std::string_view> names = absl::StrSplit(path, '.');
  if (std::ssize(names) > kMaxNesting) return TooDeep();
  Value* place = &table;
  for (const std::string_view name : names) {
    if (name.empty() || !IsUtf8(name))
      return absl::InvalidArgumentError("a part of the name is empty, or is not UTF-8; retype it");
    if (place->kind != Kind::kTable) {
      return absl::InvalidArgumentError(
          absl::StrCat(Printable(place->name), " is not a table; remove what follows its name"));
    }
    const auto found = std::ranges::find(place->items, name, &Value::name);
    if (found != place->items.end()) {
      place = &*found;
      continue;
    }
    place = &place->items.emplace_back();
    place->name = name;
    place->line = std::numeric_limits<int64_t>::max();
  }
  value.name = place->name;
  value.line = place->line;
  value.column = place->column;
  *place = std::move(value);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> InlineText(const Value& value) { return InlineText(value, 0); }

absl::Status AssignFreeForm(const Key& key, const Value& value, Config& config) {
  if (key.rule->free_form() == KeyRule::TABLE && value.kind != Kind::kTable) {
    return absl::InvalidArgumentError(
        absl::StrCat("expected a table; write {name = 1}, or put its keys under [", key.path, "]"));
  }
  if (key.rule->free_form() == KeyRule::LIST && value.kind != Kind::kList) {
    return absl::InvalidArgumentError(absl::StrCat(
        "expected a list; put the items in square brackets, or each under [[", key.path, "]]"));
  }
  TROUPE_ASSIGN_OR_RETURN(std::string text, InlineText(value, 0));
  google::protobuf::Message& holder = MutableHolder(config, key);
  holder.GetReflection()->ClearField(&holder, key.field);
  if (!value.items.empty()) holder.GetReflection()->SetString(&holder, key.field, std::move(text));
  return absl::OkStatus();
}

const Key* FindFreeForm(std::string_view path) {
  for (const Key* key : AllKeys()) {
    if (key->rule->has_free_form() && (path == key->path || path.starts_with(key->path + ".")))
      return key;
  }
  return nullptr;
}

absl::Status OverrideFreeForm(const Key& key, std::string_view path, std::string_view text,
                              Config& config) {
  const bool list = key.rule->free_form() == KeyRule::LIST;
  const std::string bracketed = absl::StrCat("[", text, "]");
  TROUPE_ASSIGN_OR_RETURN(Value value,
                          ReadUntypedOverride(list && !text.starts_with('[') ? bracketed : text));
  if (path == key.path) return AssignFreeForm(key, value, config);
  if (list) return absl::InvalidArgumentError("this key is a list; set it whole");
  TROUPE_ASSIGN_OR_RETURN(Value table, Current(key, config));
  TROUPE_RETURN_IF_ERROR(SetWithin(table, path.substr(key.path.size() + 1), std::move(value)));
  return AssignFreeForm(key, table, config);
}

}  // namespace troupe::config_internal
