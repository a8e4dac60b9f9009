#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "runtime/config/config.h"
#include "runtime/config/value.h"

namespace troupe::config_internal {

// As TOML. A whole float is written as an integer, so that equal numbers have equal texts.
std::string TomlText(const Value& value);

// The keys of a Cosmos-RL job file, by their dotted paths. It notes which of them were read, and
// gathers what is wrong with them.
class CosmosFile {
 public:
  CosmosFile(std::string name, Value root);

  // An error means that the value cannot be read.
  absl::Status Apply(const Override& change);

  // A key or a table, or null. It does not count as read.
  const Value* Peek(std::string_view path) const;
  // The same, but it does, with all that it holds.
  const Value* Take(std::string_view path);

  // These give `fallback` for a key that is absent or, with an error, unfit.
  bool Flag(std::string_view path, bool fallback);
  double Number(std::string_view path, double fallback);
  int64_t Count(std::string_view path, int64_t fallback, int64_t least, int64_t most);
  std::string Text(std::string_view path, std::string_view fallback);
  // The first choice is the fallback.
  std::string Choice(std::string_view path, std::initializer_list<std::string_view> choices);
  // A text or a list of them.
  std::vector<std::string> Texts(std::string_view path);

  // "FILE:LINE: KEY", or the flag that set it, or that it is at its default.
  std::string Origin(std::string_view path) const;
  void Fail(std::string_view path, std::string_view message);

  // Fails each key that Cosmos-RL does not have, and returns the others that were not read.
  std::vector<std::string> Sweep();

  // One line for each error, in the file's order.
  absl::Status status() const;

 private:
  void Sweep(const Value& table, const std::string& prefix, std::vector<std::string>& unread);

  std::string name_;
  Value root_;
  std::map<std::string, std::string, std::less<>> flags_;  // By the key that each set.
  std::set<std::string, std::less<>> taken_;
  std::set<std::pair<int64_t, std::string>> errors_;  // With their lines.
};

}  // namespace troupe::config_internal
