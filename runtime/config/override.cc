#include "runtime/config/override.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "runtime/config/config.h"
#include "runtime/config/input_limits.h"
#include "runtime/config/text.h"
#include "runtime/config/toml_reader.h"

namespace troupe {
namespace config_internal {
namespace {

using Kind = Value::Kind;

bool IsQuoted(std::string_view text) { return text.starts_with('"') || text.starts_with('\''); }

// `text` has no line end, so it cannot define a second key.
std::optional<Value> AsToml(std::string_view text) {
  // TOML would take "1#2" for 1 and a comment.
  if (absl::StrContains(text, '#') && text.find_first_of("\"'") == std::string_view::npos) {
    return std::nullopt;
  }
  absl::StatusOr<Value> root = ReadToml("", absl::StrCat("value = ", text));
  if (!root.ok() || root->items.front().kind == Kind::kTable) return std::nullopt;
  return std::move(root->items.front());
}

Value AsScalar(bool is_string, std::string_view text) {
  Value value;
  value.kind = Kind::kString;
  value.text = text;
  if (is_string && !IsQuoted(text)) return value;
  if (std::optional<Value> toml = AsToml(text)) return *std::move(toml);
  if (absl::EqualsIgnoreCase(text, "true") || absl::EqualsIgnoreCase(text, "false")) {
    value.kind = Kind::kBool;
    value.boolean = absl::EqualsIgnoreCase(text, "true");
  } else if (absl::SimpleAtoi(text, &value.integer)) {
    value.kind = Kind::kInteger;
  } else if (absl::SimpleAtod(text, &value.real)) {
    value.kind = Kind::kFloat;
  }
  return value;
}

Value AsList(bool of_strings, std::string_view text) {
  if (std::optional<Value> toml = AsToml(text); toml && toml->kind == Kind::kList) {
    return *std::move(toml);
  }
  if ((text.starts_with('[') && text.ends_with(']')) ||
      (text.starts_with('(') && text.ends_with(')'))) {
    text = absl::StripAsciiWhitespace(text.substr(1, text.size() - 2));
  }
  Value list;
  list.kind = Kind::kList;
  if (text.empty()) return list;
  for (const std::string_view item : absl::StrSplit(absl::StripSuffix(text, ","), ',')) {
    list.items.push_back(AsScalar(of_strings, absl::StripAsciiWhitespace(item)));
  }
  return list;
}

absl::StatusOr<Value> Read(bool is_list, bool is_string, std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (text.empty()) return absl::InvalidArgumentError("the value is empty; give one after the =");
  if (text.size() > kMaxFileBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("the value is longer than ", kMaxFileMebibytes, " MiB; shorten it"));
  }
  if (std::ranges::any_of(text, [](char c) { return c != '\t' && absl::ascii_iscntrl(c); })) {
    return absl::InvalidArgumentError(
        "the value has a line break or a control character; give one key to each --set");
  }
  if (!IsUtf8(text)) return absl::InvalidArgumentError("the value is not UTF-8; retype it");
  if (is_list) return AsList(is_string, text);
  if (IsQuoted(text) && !AsToml(text)) {
    return absl::InvalidArgumentError(
        "the value is not one quoted string; close the quotes, or leave them out");
  }
  return AsScalar(is_string, text);
}

}  // namespace

absl::StatusOr<Value> ReadOverride(const Key& key, std::string_view text) {
  return Read(key.field->is_repeated(), key.field->cpp_type() == Field::CPPTYPE_STRING, text);
}

absl::StatusOr<Value> ReadUntypedOverride(std::string_view text) {
  absl::StatusOr<Value> value = Read(text.starts_with('['), /*is_string=*/false, text);
  if (!value.ok() || !text.starts_with('{')) return value;
  absl::StatusOr<Value> root = ReadToml("", absl::StrCat("value = ", text));
  if (root.ok()) return std::move(root->items.front());
  return absl::InvalidArgumentError("the value is not a TOML table; write it like {gsm8k = 1.0}");
}

}  // namespace config_internal

absl::StatusOr<Override> ParseSetFlag(std::string_view assignment) {
  const size_t equals = assignment.find('=');
  const std::string_view name = absl::StripAsciiWhitespace(assignment.substr(0, equals));
  std::string origin = "--set " + Printable(assignment, 100);
  if (equals == std::string_view::npos || name.empty()) {
    return absl::InvalidArgumentError(origin +
                                      ": expected KEY=VALUE; write it like --set train.max_lag=2");
  }
  return Override{.key = std::string(name),
                  .value = std::string(absl::StripAsciiWhitespace(assignment.substr(equals + 1))),
                  .origin = std::move(origin)};
}

}  // namespace troupe
