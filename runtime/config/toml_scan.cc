#include "runtime/config/toml_scan.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "runtime/base/status.h"
#include "runtime/config/input_limits.h"
#include "runtime/config/text.h"

namespace troupe::config_internal {
namespace {

// Knows only where strings and comments begin and end. Other mistakes are left to the parser.
class Scanner {
 public:
  Scanner(std::string_view source_name, std::string_view text)
      : source_name_(source_name), rest_(text) {}

  absl::StatusOr<std::string> Run() && {
    while (!rest_.empty()) {
      const char c = rest_.front();
      if (c == '#') {
        rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
      } else if (c == '"' || c == '\'') {
        TROUPE_RETURN_IF_ERROR(String(c));
      } else if (absl::ascii_isascii(c)) {
        TROUPE_RETURN_IF_ERROR(Ascii(c));
      } else {
        TROUPE_RETURN_IF_ERROR(NonAscii());
      }
    }
    return std::move(out_);
  }

 private:
  absl::Status Ascii(char c) {
    if (c == '[' || c == '{') ++brackets_;
    if (c == ']' || c == '}') brackets_ = std::max(0, brackets_ - 1);
    if (c == '.') ++key_parts_;
    if (c == '=' || c == ',' || c == '\n') key_parts_ = 1;
    if (brackets_ > kMaxDepth || key_parts_ > kMaxDepth) {
      return Error(absl::StrCat("brackets or dotted keys nest more than ", kMaxDepth,
                                " levels deep; remove the extra levels"));
    }
    Copy(1);
    return absl::OkStatus();
  }

  absl::Status NonAscii() {
    const auto [c, bytes] = FirstCodePoint(rest_);
    if (bytes == 0) return NotUtf8();
    if (!IsBlankLookalike(c)) {
      const bool curly = c >= 0x2018 && c <= 0x201F;
      return Error(absl::StrCat(
          "invalid TOML: the character ", Printable(rest_.substr(0, bytes)),
          " is outside a string; ",
          curly ? "use straight quotes (\")" : "retype it in ASCII, or put the text in quotes"));
    }
    out_ += ' ';
    rest_.remove_prefix(bytes);
    return absl::OkStatus();
  }

  absl::Status String(char quote) {
    const std::string triple(3, quote);
    const bool multiline = rest_.starts_with(triple);
    const std::string delimiter = multiline ? triple : std::string(1, quote);
    out_ += ' ';  // Or the parser would read on into the string of a mistake like 1"text".
    Copy(delimiter.size());
    while (!rest_.empty() && !rest_.starts_with(delimiter)) {
      if (rest_.front() == '\n' && !multiline) return absl::OkStatus();
      if (rest_.front() == '\\' && quote == '"') {
        TROUPE_RETURN_IF_ERROR(Escape());
        continue;
      }
      const auto [c, bytes] = FirstCodePoint(rest_);
      if (bytes == 0) return NotUtf8();
      if (bytes > 1 && multiline && quote == '"') {
        // After a line-ending backslash the parser looks for white space as it does outside
        // strings.
        absl::StrAppendFormat(&out_, "\\U%08X", static_cast<uint32_t>(c));
        rest_.remove_prefix(bytes);
      } else {
        Copy(bytes);
      }
    }
    // A multi-line string may end with quotes of its own, just before the delimiter.
    Copy(multiline ? rest_.find_first_not_of(quote) : 1);
    return absl::OkStatus();
  }

  absl::Status Escape() {
    Copy(1);
    if (!rest_.empty() && !absl::ascii_isascii(rest_.front())) {
      return Error(R"(invalid TOML: a backslash begins no known escape; write it as \\)");
    }
    if (rest_.starts_with('"') || rest_.starts_with('\\')) Copy(1);
    return absl::OkStatus();
  }

  void Copy(size_t bytes) {
    const std::string_view part = rest_.substr(0, bytes);
    out_ += part;
    rest_.remove_prefix(part.size());
  }

  absl::Status NotUtf8() const {
    return Error(absl::StrCat("the byte ", Printable(rest_.substr(0, 1)),
                              " is not UTF-8; save the file as UTF-8"));
  }

  absl::Status Error(std::string_view cause) const {
    return absl::InvalidArgumentError(
        absl::StrCat(source_name_, ":", 1 + std::ranges::count(out_, '\n'), ": ", cause));
  }

  std::string_view source_name_;
  std::string_view rest_;
  std::string out_;
  int brackets_ = 0;
  int key_parts_ = 1;
};

}  // namespace

absl::StatusOr<std::string> ScanToml(std::string_view source_name, std::string_view text) {
  return Scanner(source_name, text).Run();
}

}  // namespace troupe::config_internal
