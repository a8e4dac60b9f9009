#pragma once

#include <cstdlib>
#include <string>

namespace troupe {

// An environment variable, or `fallback` if it is unset or empty.
inline std::string VariableOr(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

inline std::string Variable(const char* name) { return VariableOr(name, ""); }

}  // namespace troupe
