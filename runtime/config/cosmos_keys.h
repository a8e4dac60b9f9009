#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

// Every key of a Cosmos-RL job file, by what becomes of it. docs/moving.md says the same in words.
namespace troupe::config_internal {

// A key that is one of Troupe's under another name.
struct RenamedKey {
  std::string_view theirs;
  std::string_view ours;
  std::string_view their_default;  // As TOML; empty if there is none.
};
std::span<const RenamedKey> RenamedKeys();

// A feature that changes what is learned, and that Troupe lacks.
struct LackedKey {
  std::string_view theirs;
  std::string_view off;  // The value that leaves it off, as TOML; empty if only absence does.
  std::string_view feature;
};
std::span<const LackedKey> LackedKeys();

// These two kinds, those that cosmos_translation.cc works on, and those that have no effect here.
const std::vector<std::string>& AllCosmosKeys();

// One of those, or a key of a table whose every key is accepted.
bool IsCosmosKey(std::string_view path);

}  // namespace troupe::config_internal
