#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace troupe {

// User text made fit for a one-line message: cut after `limit` characters, with control
// characters, invisible ones and bytes that are not UTF-8 escaped.
std::string Printable(std::string_view text, size_t limit = 60);

namespace config_internal {

struct CodePoint {
  char32_t value = 0;
  size_t bytes = 0;  // 0 if the text does not begin with valid UTF-8.
};

CodePoint FirstCodePoint(std::string_view text);
bool IsUtf8(std::string_view text);

// Non-ASCII characters that look like a space or like nothing.
bool IsBlankLookalike(char32_t c);

// A file's bytes without byte-order mark, converted from UTF-16 if the mark says so, and with "\n"
// for each line end.
absl::StatusOr<std::string> DecodeFile(std::string_view bytes);

}  // namespace config_internal
}  // namespace troupe
