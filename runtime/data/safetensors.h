#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/data/tensor.h"

namespace troupe {

// A file's bytes, as pieces that point into `header` and into the tensors.
std::vector<std::string_view> SafetensorsPieces(
    const Tensors& tensors, std::string& header,
    const std::map<std::string, std::string>& metadata = {});
std::string EncodeSafetensors(const Tensors& tensors);

// Keeps the header's order. The header may take 16 MiB, and tensors may not overlap or leave gaps.
absl::StatusOr<Tensors> DecodeSafetensors(std::string_view bytes);

// The same, for a file of `size` bytes that `next` hands over from start to end. Each tensor is
// read straight into its place, and those that are not wanted take no memory.
absl::StatusOr<Tensors> ReadSafetensors(int64_t size,
                                        absl::FunctionRef<absl::Status(std::span<char>)> next,
                                        absl::FunctionRef<bool(std::string_view name)> wanted);

}  // namespace troupe
