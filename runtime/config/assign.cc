#include "runtime/config/assign.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "runtime/base/status.h"
#include "runtime/config/free_form.h"
#include "runtime/config/suggest.h"
#include "runtime/config/text.h"
#include "runtime/config/to_toml.h"

namespace troupe::config_internal {
namespace {

using Kind = Value::Kind;

// Up to here a double holds every integer, so a count written as a float has not been rounded.
constexpr double kExactIntegers = 0x1p53;

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

double Number(const Value& value) {
  return value.kind == Kind::kInteger ? static_cast<double>(value.integer) : value.real;
}

std::string NumberText(const Value& value) {
  return value.kind == Kind::kInteger ? absl::StrCat(value.integer) : FloatText(value.real);
}

std::string Describe(const Value& value) {
  switch (value.kind) {
    case Kind::kBool:
      return value.boolean ? "the boolean true" : "the boolean false";
    case Kind::kInteger:
      return "the integer " + NumberText(value);
    case Kind::kFloat:
      return "the float " + NumberText(value);
    case Kind::kString:
      return absl::StrCat("the string \"", Printable(value.text), "\"");
    case Kind::kDateTime:
      return "a date or time";
    case Kind::kList:
      return "a list";
    case Kind::kTable:
      break;
  }
  return "a table";
}

absl::Status WrongType(std::string_view expected, const Value& found, std::string_view fix) {
  return Invalid("expected ", expected, ", found ", Describe(found), "; ", fix);
}

std::string Choices(const KeyRule& rule) {
  return absl::StrCat("use ", rule.choices_size() > 1 ? "one of " : "", "\"",
                      absl::StrJoin(rule.choices(), "\", \""), "\"");
}

absl::Status CheckBool(const Value& value) {
  if (value.kind == Kind::kBool) return absl::OkStatus();
  return WrongType("a boolean", value, "write true or false, with no quotes");
}

absl::Status CheckString(const KeyRule& rule, const Value& value) {
  if (value.kind != Kind::kString) {
    return WrongType("a string", value,
                     rule.choices().empty() ? "write text in double quotes" : Choices(rule));
  }
  const std::vector<std::string> choices(rule.choices().begin(), rule.choices().end());
  if (choices.empty() || std::ranges::count(choices, value.text) > 0) return absl::OkStatus();
  return Invalid("\"", Printable(value.text), "\" is not a choice", DidYouMean(value.text, choices),
                 "; ", Choices(rule));
}

absl::Status CheckNumber(const KeyRule& rule, const Value& value, bool whole) {
  const std::string_view expected = whole ? "an integer" : "a float";
  if (value.kind != Kind::kInteger && value.kind != Kind::kFloat) {
    double ignored = 0;
    if (value.kind == Kind::kString && absl::SimpleAtod(value.text, &ignored)) {
      return WrongType(expected, value, "remove the quotes");
    }
    return WrongType(
        expected, value,
        whole ? "write a whole number like 8, 100_000 or 1e6" : "write a number like 0.5 or 1e-3");
  }
  const double number = Number(value);
  const std::string range = RangeText(rule);
  const std::string use = absl::StrCat("use a ", whole ? "whole " : "", "number",
                                       range.starts_with("at") ? " of "
                                       : range.empty()         ? ""
                                                               : " ",
                                       range);
  if (!std::isfinite(number)) return Invalid(NumberText(value), " is not a finite number; ", use);
  if (whole && number != std::trunc(number)) return WrongType(expected, value, use);
  if ((rule.has_min() && number < rule.min()) || (rule.has_max() && number > rule.max()) ||
      (rule.has_above() && number <= rule.above()) ||
      (rule.has_below() && number >= rule.below())) {
    return Invalid(NumberText(value), " is out of range; ", use);
  }
  if (whole && value.kind == Kind::kFloat && std::abs(number) >= kExactIntegers) {
    return Invalid(NumberText(value),
                   " is too large to be read exactly; write an integer below 2^63 in digits");
  }
  return absl::OkStatus();
}

absl::Status CheckScalar(const Key& key, const Value& value) {
  switch (key.field->cpp_type()) {
    case Field::CPPTYPE_BOOL:
      return CheckBool(value);
    case Field::CPPTYPE_STRING:
      return CheckString(*key.rule, value);
    default:
      return CheckNumber(*key.rule, value, key.field->cpp_type() == Field::CPPTYPE_INT64);
  }
}

absl::Status CheckList(const Key& key, const Value& value) {
  if (value.kind != Kind::kList) {
    return WrongType("a " + TypeText(key), value, "put the items in square brackets");
  }
  if (key.rule->has_max_items() && std::cmp_greater(value.items.size(), key.rule->max_items())) {
    return Invalid("the list has ", value.items.size(), " items; give at most ",
                   key.rule->max_items());
  }
  for (size_t i = 0; i < value.items.size(); ++i) {
    TROUPE_RETURN_IF_ERROR(
        Annotate(CheckScalar(key, value.items[i]), absl::StrCat("item ", i + 1)));
  }
  return absl::OkStatus();
}

// Sets a scalar field, or appends to a list.
void Store(const Value& value, const Field* field, google::protobuf::Message* holder) {
  const google::protobuf::Reflection& write = *holder->GetReflection();
  const bool list = field->is_repeated();
  switch (field->cpp_type()) {
    case Field::CPPTYPE_BOOL:
      return list ? write.AddBool(holder, field, value.boolean)
                  : write.SetBool(holder, field, value.boolean);
    case Field::CPPTYPE_INT64: {
      const int64_t integer =
          value.kind == Kind::kInteger ? value.integer : static_cast<int64_t>(value.real);
      return list ? write.AddInt64(holder, field, integer) : write.SetInt64(holder, field, integer);
    }
    case Field::CPPTYPE_DOUBLE:
      return list ? write.AddDouble(holder, field, Number(value))
                  : write.SetDouble(holder, field, Number(value));
    default:
      return list ? write.AddString(holder, field, value.text)
                  : write.SetString(holder, field, value.text);
  }
}

}  // namespace

absl::Status Assign(const Key& key, const Value& value, Config& config) {
  if (key.is_table) {
    if (value.kind == Kind::kList && !value.items.empty() && value.items[0].kind == Kind::kTable) {
      return WrongType("a table", value, absl::StrCat("write [", key.path, "] in single brackets"));
    }
    return WrongType("a table", value, "set one of its keys, such as " + key.children[0]->path);
  }
  if (key.rule->has_free_form()) return AssignFreeForm(key, value, config);
  const bool list = key.field->is_repeated();
  TROUPE_RETURN_IF_ERROR(list ? CheckList(key, value) : CheckScalar(key, value));
  google::protobuf::Message& holder = MutableHolder(config, key);
  holder.GetReflection()->ClearField(&holder, key.field);
  for (const Value& item : list ? std::span(value.items) : std::span(&value, 1)) {
    Store(item, key.field, &holder);
  }
  return absl::OkStatus();
}

}  // namespace troupe::config_internal
