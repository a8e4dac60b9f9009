#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/data/tensor.h"

namespace troupe {

// A file's bytes, as pieces that point into `header` and into the tensors.
std::vector<std::string_view> SafetensorsPieces(const Tensors& tensors, std::string& header);
std::string EncodeSafetensors(const Tensors& tensors);

// Keeps the header's order. The header may take 16 MiB, and tensors may not overlap or leave gaps.
absl::StatusOr<Tensors> DecodeSafetensors(std::string_view bytes);

}  // namespace troupe
