#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

namespace troupe {

using Json = nlohmann::ordered_json;

// Text that is not UTF-8, such as a path or a crashed process's output, is repaired, not refused.
inline std::string DumpJson(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

// For use inside ReadJson. Json's own conversion is undefined for a float beyond the range.
inline int64_t IntegerOf(const Json& json) {
  if (!json.is_number_integer()) throw std::invalid_argument("a whole number was expected");
  return json.get<int64_t>();
}

// Parses `text` and returns read(json). Bad syntax, nesting over 16 deep, and whatever `read` finds
// missing or mistyped, become DataLoss.
template <typename Read>
absl::StatusOr<std::invoke_result_t<Read, const Json&>> ReadJson(std::string_view text, Read read) {
  const auto limit_depth = [](int depth, Json::parse_event_t, Json&) {
    if (depth > 16) throw std::invalid_argument("it is nested over 16 deep");
    return true;
  };
  try {
    return read(Json::parse(text, limit_depth));
  } catch (const std::exception& error) {
    return absl::DataLossError(error.what());
  }
}

}  // namespace troupe
