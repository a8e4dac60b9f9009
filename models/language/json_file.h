#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>
#include <type_traits>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "runtime/data/json.h"

namespace troupe::language {

inline constexpr uint64_t kMaxJsonBytes = 16 << 20;

// ReadJson for a file of a model. Every failure is InvalidArgument, and names the file.
template <typename Read>
absl::StatusOr<std::invoke_result_t<Read, const Json&>> ReadJsonFile(const std::string& path,
                                                                     Read read) {
  const auto refuse = [&](std::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat(path, ": ", why));
  };
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(path, error);
  if (error) {
    return refuse(absl::StrCat(error.message(), ". Name a model in Hugging Face's layout"));
  }
  if (size > kMaxJsonBytes) return refuse("it is over the limit of 16 MiB");
  std::string text(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(text.data(), size)) {
    return refuse("it cannot be read. Check its permissions");
  }
  auto result = ReadJson(text, read);
  if (!result.ok()) return refuse(result.status().message());
  return result;
}

}  // namespace troupe::language
