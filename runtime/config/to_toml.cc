#include "runtime/config/to_toml.h"

#include <array>
#include <charconv>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "runtime/config/config.h"
#include "runtime/config/task_table.h"

namespace troupe {
namespace config_internal {
namespace {

// `index` is ignored unless the field is a list.
std::string ScalarText(const google::protobuf::Message& holder, const Field* field, int index) {
  const google::protobuf::Reflection& read = *holder.GetReflection();
  const bool list = field->is_repeated();
  switch (field->cpp_type()) {
    case Field::CPPTYPE_BOOL:
      return (list ? read.GetRepeatedBool(holder, field, index) : read.GetBool(holder, field))
                 ? "true"
                 : "false";
    case Field::CPPTYPE_INT64:
      return absl::StrCat(list ? read.GetRepeatedInt64(holder, field, index)
                               : read.GetInt64(holder, field));
    case Field::CPPTYPE_DOUBLE:
      return FloatText(list ? read.GetRepeatedDouble(holder, field, index)
                            : read.GetDouble(holder, field));
    default:
      return StringText(list ? read.GetRepeatedString(holder, field, index)
                             : read.GetString(holder, field));
  }
}

}  // namespace

std::string StringText(std::string_view text) {
  std::string out = "\"";
  for (const char c : text) {
    if (absl::ascii_iscntrl(c)) {
      absl::StrAppendFormat(&out, "\\u%04X", c);
      continue;
    }
    if (c == '"' || c == '\\') out += '\\';
    out += c;
  }
  return out + '"';
}

std::string FloatText(double value) {
  std::array<char, 32> buffer{};
  char* const begin = buffer.data();
  std::string text(
      begin, std::to_chars(begin, begin + buffer.size(), value, std::chars_format::general).ptr);
  if (text.find_first_not_of("-0123456789") == std::string::npos) text += ".0";
  return text;
}

std::string ValueText(const Config& config, const Key& key) {
  const google::protobuf::Message& holder = Holder(config, key);
  const google::protobuf::Reflection& read = *holder.GetReflection();
  if (key.rule->has_free_form()) return read.GetString(holder, key.field);
  if (!key.field->is_repeated()) {
    const bool has_value = key.field->has_default_value() || read.HasField(holder, key.field);
    return has_value ? ScalarText(holder, key.field, 0) : "";
  }
  std::string text = "[";
  for (int i = 0; i < read.FieldSize(holder, key.field); ++i) {
    absl::StrAppend(&text, i == 0 ? "" : ", ", ScalarText(holder, key.field, i));
  }
  return text + "]";
}

}  // namespace config_internal

std::string ToToml(const Config& config) {
  std::string toml;
  for (const config_internal::Key* table : config_internal::AllKeys()) {
    if (!table->is_table || !table->AppliesTo(config)) continue;
    if (!table->path.empty()) absl::StrAppend(&toml, "\n[", table->path, "]\n");
    for (const config_internal::Key* child : table->children) {
      if (child->is_table || !child->AppliesTo(config)) continue;
      const std::string value = config_internal::ValueText(config, *child);
      if (!value.empty()) absl::StrAppend(&toml, child->name, " = ", value, "\n");
    }
  }
  if (config.task_size() > 0) toml += "\n[task]\n";
  for (const TaskSetting& setting : config.task()) {
    absl::StrAppend(&toml, setting.path(), " = ", config_internal::TaskValueText(setting), "\n");
  }
  return toml;
}

}  // namespace troupe
