#include "runtime/config/overlay.h"

#include <algorithm>

#include "runtime/base/status.h"
#include "runtime/config/free_form.h"
#include "runtime/config/input_limits.h"
#include "runtime/config/text.h"
#include "runtime/config/toml_reader.h"

namespace troupe {
namespace {

using config_internal::Value;
using Kind = Value::Kind;

struct Leaf {
  std::string path;
  const Value* value;
};

void Flatten(const Value& table, const std::string& prefix, std::vector<Leaf>& leaves) {
  for (const Value& item : table.items) {
    // A quoted name with a dot in it must not pass for a path.
    const bool dotted = item.name.find('.') != std::string::npos;
    const std::string path = prefix + (dotted ? '"' + item.name + '"' : item.name);
    if (item.kind == Kind::kTable) {
      Flatten(item, path + ".", leaves);
    } else {
      leaves.push_back({path, &item});
    }
  }
}

}  // namespace

absl::StatusOr<std::vector<Override>> ReadOverlay(const std::string& path) {
  const std::string name = Printable(path, config_internal::kMaxNameLength);
  TROUPE_ASSIGN_OR_RETURN(const std::string bytes, ReadConfigFile(path));
  TROUPE_ASSIGN_OR_RETURN(const Value root, config_internal::ParseFile(name, bytes));
  std::vector<Leaf> leaves;
  Flatten(root, "", leaves);
  std::ranges::sort(
      leaves, {}, [](const Leaf& leaf) { return std::pair(leaf.value->line, leaf.value->column); });
  std::vector<Override> overrides;
  for (const auto& [key, value] : leaves) {
    const std::string origin = absl::StrCat(name, ":", value->line);
    const absl::StatusOr<std::string> text = config_internal::InlineText(*value);
    TROUPE_RETURN_IF_ERROR(
        Annotate(text.status(), absl::StrCat(origin, ": ", Printable(key, 200))));
    overrides.push_back({key, *text, origin});
  }
  return overrides;
}

}  // namespace troupe
