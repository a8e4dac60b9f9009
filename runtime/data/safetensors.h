#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/data/tensor.h"

namespace troupe {

std::string EncodeSafetensors(const Tensors& tensors);

// Keeps the header's order. The header may take 16 MiB, and tensors may not overlap or leave gaps.
absl::StatusOr<Tensors> DecodeSafetensors(std::string_view bytes);

}  // namespace troupe
