#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "google/protobuf/descriptor.h"
#include "google/protobuf/message.h"
#include "proto/config.pb.h"
#include "proto/options.pb.h"

// config.proto as a tree of TOML keys.
namespace troupe::config_internal {

using Field = google::protobuf::FieldDescriptor;

// A table, or a key that holds a boolean, an integer, a float, a string or a list of one of these.
struct Key {
  std::string name;  // "num_envs"
  std::string path;  // "env.num_envs"; empty for the root.
  const Key* parent = nullptr;
  const Field* field = nullptr;
  const KeyRule* rule = &KeyRule::default_instance();
  bool may_change = false;      // By its own rule or by that of a table around it.
  std::optional<JobKind> only;  // Likewise.
  // The algorithms for environments that read it, or none for all of them.
  std::vector<std::string_view> readers;
  bool is_table = true;
  std::vector<const Key*> children;

  const Key* Child(std::string_view child_name) const;
  // Whether a job of this config's kind has the key, and whether one with its algorithm does too.
  bool FitsKind(const Config& config) const;
  bool AppliesTo(const Config& config) const;
  // An exception to `may_change`: a language model's checkpoint holds weights in its precision.
  bool FixedForLanguage() const { return path == "model.precision"; }
};

// Every table and key in schema order, each table before its contents. The root is first.
const std::vector<const Key*>& AllKeys();
inline const Key& RootKey() { return *AllKeys().front(); }
// Null if there is no such table or key.
const Key* FindKey(std::string_view path);

// The message that has `key` as a field.
const google::protobuf::Message& Holder(const Config& config, const Key& key);
google::protobuf::Message& MutableHolder(Config& config, const Key& key);

// A config in which every key that has a default is set to it.
Config DefaultConfig();

// Such as "integer" or "list of floats".
std::string TypeText(const Key& key);
// Such as "from 1 to 64" or "above 0"; empty for a key with no bounds.
std::string RangeText(const KeyRule& rule);

}  // namespace troupe::config_internal
