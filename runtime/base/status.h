#pragma once

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define TROUPE_RETURN_IF_ERROR(expression)                                \
  do {                                                                    \
    if (absl::Status troupe_status = (expression); !troupe_status.ok()) { \
      return troupe_status;                                               \
    }                                                                     \
  } while (false)

#define TROUPE_CONCAT_INNER(a, b) a##b
#define TROUPE_CONCAT(a, b) TROUPE_CONCAT_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define TROUPE_ASSIGN_OR_RETURN(target, expression)           \
  auto TROUPE_CONCAT(troupe_result, __LINE__) = (expression); \
  if (!TROUPE_CONCAT(troupe_result, __LINE__).ok()) {         \
    return TROUPE_CONCAT(troupe_result, __LINE__).status();   \
  }                                                           \
  target = *std::move(TROUPE_CONCAT(troupe_result, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace troupe {

// Puts "context: " before an error's message.
inline absl::Status Annotate(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

}  // namespace troupe
