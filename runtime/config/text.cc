#include "runtime/config/text.h"

#include <array>
#include <cstdint>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "runtime/base/status.h"

namespace troupe {
namespace config_internal {
namespace {

bool IsSurrogate(char32_t c) { return c >= 0xD800 && c <= 0xDFFF; }

void AppendUtf8(char32_t c, std::string& out) {
  constexpr std::array<char32_t, 4> kLeads = {0x00, 0xC0, 0xE0, 0xF0};
  const int tail = c < 0x80 ? 0 : c < 0x800 ? 1 : c < 0x10000 ? 2 : 3;
  out += static_cast<char>(kLeads[tail] | (c >> (6 * tail)));
  for (int i = tail - 1; i >= 0; --i) out += static_cast<char>(0x80 | ((c >> (6 * i)) & 0x3F));
}

absl::StatusOr<std::string> FromUtf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t i) -> char32_t {
    const auto first = static_cast<uint8_t>(bytes[i]);
    const auto second = static_cast<uint8_t>(bytes[i + 1]);
    return big_endian ? (first << 8) | second : (second << 8) | first;
  };
  absl::Status broken = absl::InvalidArgumentError("the file is damaged UTF-16; save it as UTF-8");
  if (bytes.size() % 2 != 0) return broken;
  std::string text;
  for (size_t i = 0; i < bytes.size(); i += 2) {
    char32_t c = unit(i);
    if (IsSurrogate(c)) {
      i += 2;
      if (c >= 0xDC00 || i == bytes.size() || (unit(i) & 0xFC00) != 0xDC00) return broken;
      c = 0x10000 + ((c - 0xD800) << 10) + (unit(i) - 0xDC00);
    }
    AppendUtf8(c, text);
  }
  return text;
}

}  // namespace

CodePoint FirstCodePoint(std::string_view text) {
  if (text.empty()) return {};
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {.value = lead, .bytes = 1};
  const size_t bytes = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (lead < 0xC0 || lead > 0xF4 || text.size() < bytes) return {};
  char32_t c = lead & (0x7F >> bytes);
  for (size_t i = 1; i < bytes; ++i) {
    const auto byte = static_cast<uint8_t>(text[i]);
    if ((byte & 0xC0) != 0x80) return {};
    c = (c << 6) | (byte & 0x3F);
  }
  constexpr std::array<char32_t, 3> kSmallest = {0x80, 0x800, 0x10000};
  if (c < kSmallest[bytes - 2] || c > 0x10FFFF || IsSurrogate(c)) return {};
  return {.value = c, .bytes = bytes};
}

bool IsUtf8(std::string_view text) {
  while (const size_t bytes = FirstCodePoint(text).bytes) text.remove_prefix(bytes);
  return text.empty();
}

bool IsBlankLookalike(char32_t c) {
  return c == 0xA0 || (c >= 0x2000 && c <= 0x200F) || (c >= 0x2028 && c <= 0x202F) ||
         (c >= 0x205F && c <= 0x2069) || c == 0x3000 || c == 0xFEFF;
}

absl::StatusOr<std::string> DecodeFile(std::string_view bytes) {
  std::string text;
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
    TROUPE_ASSIGN_OR_RETURN(text, FromUtf16(bytes.substr(2), bytes[0] == '\xFE'));
  } else {
    text = absl::StripPrefix(bytes, "\xEF\xBB\xBF");
  }
  if (text.find('\0') != std::string::npos) {
    return absl::InvalidArgumentError(
        "the file has NUL bytes, so it is binary, UTF-32, or UTF-16 with no byte-order mark; "
        "save it as UTF-8 text");
  }
  return absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
}

}  // namespace config_internal

std::string Printable(std::string_view text, size_t limit) {
  std::string out;
  for (size_t shown = 0; !text.empty(); ++shown) {
    if (shown == limit) return out + "...";
    const auto [c, bytes] = config_internal::FirstCodePoint(text);
    if (bytes == 0) {
      absl::StrAppendFormat(&out, "\\x%02X", static_cast<uint8_t>(text[0]));
    } else if (c == '\n' || c == '\t') {
      out += c == '\n' ? "\\n" : "\\t";
    } else if (c < 0x20 || (c >= 0x7F && c < 0xA0) || config_internal::IsBlankLookalike(c)) {
      absl::StrAppendFormat(&out, "\\u%04X", static_cast<uint32_t>(c));
    } else {
      out += text.substr(0, bytes);
    }
    text.remove_prefix(bytes == 0 ? 1 : bytes);
  }
  return out;
}

}  // namespace troupe
