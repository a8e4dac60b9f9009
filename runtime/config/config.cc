#include "runtime/config/config.h"

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <limits>
#include <memory>
#include <set>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "runtime/base/status.h"
#include "runtime/config/assign.h"
#include "runtime/config/budget.h"
#include "runtime/config/conflicts.h"
#include "runtime/config/cosmos_file.h"
#include "runtime/config/defaults.h"
#include "runtime/config/free_form.h"
#include "runtime/config/input_limits.h"
#include "runtime/config/layout.h"
#include "runtime/config/override.h"
#include "runtime/config/schema.h"
#include "runtime/config/task_table.h"
#include "runtime/config/text.h"
#include "runtime/config/toml_reader.h"
#include "runtime/config/unknown_key.h"

namespace troupe {
namespace config_internal {
namespace {

constexpr int64_t kDefaultTotalEnvSteps = 1'000'000;
constexpr std::string_view kModelName = "model.name_or_path";

// Where a key was set. The order is a file's line number; overrides follow every line.
struct SetAt {
  int64_t order = 0;
  std::string origin;
};
constexpr int64_t kFirstOverride = std::numeric_limits<int32_t>::max();

// Lays a file and then overrides over the defaults, and gathers every error on the way.
class Loader {
 public:
  explicit Loader(std::string source_name) {
    loaded_.config = DefaultConfig();
    loaded_.source_name = std::move(source_name);
  }

  void ApplyFile(const Value& root) {
    std::vector<Item> items;
    Flatten(RootKey(), root, items);
    std::ranges::stable_sort(items, {}, [](const Item& item) { return item.value->line; });
    for (const auto& [table, value] : items) {
      // Later lines would not be shown, and suggestions for a whole megabyte are slow.
      if (errors_.size() > kMaxErrors) {
        doubtful_.insert(&RootKey());
        return;
      }
      const SetAt place = {value->line, absl::StrCat(loaded_.source_name, ":", value->line)};
      if (table == &RootKey() && value->name == "task" && value->kind == Value::Kind::kTable) {
        ApplyTask(*value, "");
      } else if (const Key* key = table->Child(value->name)) {
        Set(place, *key, Assign(*key, *value, loaded_.config));
      } else if (const std::string path = table->path + "." + value->name; IsLackedSplit(path)) {
        if (TomlText(*value) != "1") Fail(place, path, ExplainLackedSplit(path));
      } else {
        Unknown(place, *table, *value);
      }
    }
  }

  void ApplyOverride(const Override& change) {
    const SetAt place = {next_override_++, Printable(change.origin, 2 * kMaxNameLength)};
    if (change.key.starts_with(kTaskPrefix)) {
      const std::string path = change.key.substr(kTaskPrefix.size());
      SetInTask(place, path, OverrideTaskKey(path, change.value, loaded_.config));
    } else if (const Key* whole = FindFreeForm(change.key)) {
      Set(place, *whole, OverrideFreeForm(*whole, change.key, change.value, loaded_.config));
    } else if (const Key* key = FindKey(change.key); key != nullptr && key != &RootKey()) {
      const absl::StatusOr<Value> value = ReadOverride(*key, change.value);
      Set(place, *key, value.ok() ? Assign(*key, *value, loaded_.config) : value.status());
    } else if (IsLackedSplit(change.key)) {
      if (change.value != "1") Fail(place, change.key, ExplainLackedSplit(change.key));
    } else {
      UnknownOverride(place, change.key);
    }
  }

  absl::StatusOr<LoadedConfig> Finish() && {
    Config& config = loaded_.config;
    ApplyDefaults([&](const Key& key) { return places_.contains(key.path); }, config);
    if (!IsDoubtful(kModelName)) {
      CheckKind();
      CheckAlgorithm();
      for (const Conflict& conflict : FindConflicts(config)) Blame(conflict);
    }
    if (!errors_.empty()) return Report();
    const TrainConfig& train = config.train();
    if (train.total_env_steps() <= 0 && train.total_iterations() <= 0) {
      if (!TrainsLanguageModel(config)) {
        config.mutable_train()->set_total_env_steps(kDefaultTotalEnvSteps);
      } else if (config.data().epochs() == 0) {
        config.mutable_data()->set_epochs(1);
      }
    }
    for (auto& [path, place] : places_) loaded_.origins[path] = std::move(place.origin);
    return std::move(loaded_);
  }

 private:
  struct Item {
    const Key* table;
    const Value* value;
  };

  static void Flatten(const Key& table, const Value& contents, std::vector<Item>& items) {
    for (const Value& value : contents.items) {
      const Key* key = table.Child(value.name);
      if (key != nullptr && key->is_table && value.kind == Value::Kind::kTable) {
        Flatten(*key, value, items);
      } else {
        items.push_back({.table = &table, .value = &value});
      }
    }
  }

  // The order of terms is that of their columns, so it is kept.
  void ApplyTask(const Value& table, const std::string& prefix) {
    std::vector<const Value*> items;
    for (const Value& item : table.items) items.push_back(&item);
    std::ranges::sort(items, {},
                      [](const Value* item) { return std::pair(item->line, item->column); });
    for (const Value* item : items) {
      if (errors_.size() > kMaxErrors) return;
      // A quoted name with a dot in it must not pass for a path.
      const std::string path =
          prefix +
          (item->name.find('.') == std::string::npos ? item->name : '"' + item->name + '"');
      if (item->kind == Value::Kind::kTable && !item->items.empty()) {
        ApplyTask(*item, path + ".");
      } else if (item->kind != Value::Kind::kTable || !prefix.empty()) {
        SetInTask({item->line, absl::StrCat(loaded_.source_name, ":", item->line)}, path,
                  SetTaskKey(path, *item, loaded_.config));
      }
    }
  }

  void SetInTask(const SetAt& place, const std::string& path, const absl::Status& status) {
    const std::string key = absl::StrCat(kTaskPrefix, path);
    places_[key] = place;
    if (!status.ok()) Fail(place, Printable(key, 200), status.message());
  }

  void Set(const SetAt& place, const Key& key, const absl::Status& status) {
    if (status.ok()) {
      places_[key.path] = place;
    } else {
      doubtful_.insert(&key);
      Fail(place, key.path, status.message());
    }
  }

  // Refuses the keys of the other kind of job.
  void CheckKind() {
    const bool language = TrainsLanguageModel(loaded_.config);
    for (const auto& [path, place] : places_) {
      const Key* key = FindKey(path);  // Null under [task].
      if (key == nullptr ? !language : key->FitsKind(loaded_.config)) continue;
      Fail(place, Printable(path, 200),
           path == kModelName ? "it is empty; give a model's name on the hub, or its folder"
           : language         ? "this key is for environments, and model.name_or_path makes this a "
                                "language-model job; remove one of the two"
                              : "this key is for language models; remove it, or name a model with "
                                "model.name_or_path");
    }
  }

  // Refuses the keys of other algorithms, unless it is the name that is wrong.
  void CheckAlgorithm() {
    const Config& config = loaded_.config;
    if (IsDoubtful("algorithm.name") || config.algorithm().name() == "grpo") return;
    for (const auto& [path, place] : places_) {
      const Key* key = FindKey(path);
      if (key == nullptr || !key->FitsKind(config) || key->AppliesTo(config)) continue;
      doubtful_.insert(key);
      Fail(
          place, path,
          absl::StrCat("\"", config.algorithm().name(), "\" does not read this key, which is for ",
                       absl::StrJoin(key->readers, ", "), "; remove it, or change algorithm.name"));
    }
  }

  void Unknown(const SetAt& place, const Key& table, const Value& item) {
    const UnknownKey unknown = ExplainUnknownKey(table, item);
    doubtful_.insert(unknown.meant.begin(), unknown.meant.end());
    Fail(place, unknown.path, unknown.message);
  }

  // Reports the first part of `path` that is not a table, as if a file had it.
  void UnknownOverride(const SetAt& place, std::string_view path) {
    const Key* table = &RootKey();
    size_t dot = path.find('.');
    while (dot != std::string_view::npos) {
      const Key* child = table->Child(path.substr(0, dot));
      if (child == nullptr) break;
      if (!child->is_table) {
        return Fail(place, child->path, "this key is not a table; remove what follows its name");
      }
      table = child;
      path.remove_prefix(dot + 1);
      dot = path.find('.');
    }
    Value item;
    item.name = path.substr(0, dot);
    item.kind = dot == std::string_view::npos ? Value::Kind::kString : Value::Kind::kTable;
    if (item.kind == Value::Kind::kTable) item.items.emplace_back().name = path.substr(dot + 1);
    Unknown(place, *table, item);
  }

  bool IsDoubtful(std::string_view path) const {
    for (const Key* key = FindKey(path); key != nullptr; key = key->parent) {
      if (doubtful_.contains(key)) return true;
    }
    return false;
  }

  // Blames the last override involved, or else the likeliest of the keys that the file sets.
  void Blame(const Conflict& conflict) {
    if (std::ranges::any_of(conflict.keys, [&](const auto& path) { return IsDoubtful(path); })) {
      return;
    }
    SetAt place = {0, loaded_.source_name};
    std::string_view culprit = conflict.keys.front();
    for (const std::string& path : conflict.keys) {
      const auto found = places_.find(path);
      if (found == places_.end()) continue;
      const int64_t order = found->second.order;
      if (place.order == 0 || (order >= kFirstOverride && order > place.order)) {
        place = found->second;
        culprit = path;
      }
    }
    Fail(place, culprit, conflict.message);
  }

  void Fail(const SetAt& place, std::string_view path, std::string_view message) {
    errors_.emplace(place.order, absl::StrCat(place.origin, ": ", path, ": ", message));
  }

  absl::Status Report() const {
    std::vector<std::string> lines;
    for (const auto& [order, line] : errors_) {
      if (lines.size() == kMaxErrors) {
        lines.push_back(absl::StrCat(loaded_.source_name, ": only the first ", kMaxErrors,
                                     " errors are shown; fix these to see the rest"));
        break;
      }
      lines.push_back(line);
    }
    return absl::InvalidArgumentError(absl::StrJoin(lines, "\n"));
  }

  LoadedConfig loaded_;
  std::map<std::string, SetAt> places_;
  // Keys and tables that the user tried and failed to set. A conflict with one would be spurious.
  std::set<const Key*> doubtful_;
  std::multimap<int64_t, std::string> errors_;  // By SetAt::order.
  int64_t next_override_ = kFirstOverride;
};

absl::Status CannotRead(const std::string& path, int error) {
  const std::string cause =
      error == EISDIR ? "this is a folder; give the path of a TOML file"
      : error == ENOENT
          ? "no such file; check the path, which is relative to the current folder"
          : absl::StrCat("cannot read the file (", std::generic_category().message(error),
                         "); check its path and permissions");
  return absl::InvalidArgumentError(absl::StrCat(Printable(path, kMaxNameLength), ": ", cause));
}

// Stops one byte past the limit. The size is not asked for, since a pipe has none.
absl::StatusOr<std::string> ReadFile(const std::string& path) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"), close);
  if (file == nullptr) return CannotRead(path, errno);
  std::string bytes(kMaxFileBytes + 1, '\0');
  const size_t size = std::fread(bytes.data(), 1, bytes.size(), file.get());
  if (std::ferror(file.get()) != 0) return CannotRead(path, errno);
  bytes.resize(size);
  return bytes;
}

// What a failed copy or generator leaves. It is valid TOML, but would silently run the wrong job.
bool IsBlank(std::string_view bytes) {
  const absl::StatusOr<std::string> text = DecodeFile(bytes);
  return text.ok() && absl::StripAsciiWhitespace(*text).empty();
}

}  // namespace
}  // namespace config_internal

absl::Status LoadedConfig::Error(std::string_view key, std::string_view cause) const {
  const auto found = origins.find(key);
  const std::string& origin = found == origins.end() ? source_name : found->second;
  return absl::InvalidArgumentError(absl::StrCat(origin, ": ", key, ": ", cause));
}

absl::StatusOr<LoadedConfig> LoadConfig(std::string_view source_name, std::string_view text,
                                        std::span<const Override> overrides) {
  const std::string name = Printable(source_name, config_internal::kMaxNameLength);
  TROUPE_ASSIGN_OR_RETURN(const config_internal::Value root,
                          config_internal::ParseFile(name, text));
  config_internal::Loader loader(name);
  loader.ApplyFile(root);
  for (const Override& change : overrides) loader.ApplyOverride(change);
  return std::move(loader).Finish();
}

absl::StatusOr<std::string> ReadConfigFile(const std::string& path) {
  TROUPE_ASSIGN_OR_RETURN(std::string bytes, config_internal::ReadFile(path));
  if (config_internal::IsBlank(bytes)) {
    return absl::InvalidArgumentError(
        absl::StrCat(Printable(path, config_internal::kMaxNameLength),
                     ": the file is empty; add keys, or just a comment to take every default"));
  }
  return bytes;
}

absl::StatusOr<LoadedConfig> LoadConfigFile(const std::string& path,
                                            std::span<const Override> overrides) {
  TROUPE_ASSIGN_OR_RETURN(const std::string bytes, ReadConfigFile(path));
  return LoadConfig(path, bytes, overrides);
}

}  // namespace troupe
