#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace troupe::evaluate {

// What `troupe eval` is asked for, as typed.
struct Request {
  std::string source;
  std::vector<std::string> checkpoints;
  std::optional<int64_t> episodes;
  std::vector<std::string> scenarios;
  std::vector<std::string> assignments;
  std::optional<std::string> video;  // Empty for the usual folder.
  std::optional<std::string> output;
};

}  // namespace troupe::evaluate
