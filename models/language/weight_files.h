#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "models/language/architecture.h"

namespace troupe::language {

// Where a tensor lies in a safetensors file.
struct StoredTensor {
  enum class Type : uint8_t { kFloat32, kBfloat16, kFloat16 };

  // Fills `bytes` bytes.
  absl::Status Read(void* to) const;

  std::string path;
  Type type;
  uint64_t offset;
  uint64_t bytes;
};

// Finds each of the model's parameters, by name, in model.safetensors or in the shards that its
// index lists. InvalidArgument, with the cause and the fix, unless all are there and fit. It reads
// headers alone, each of at most 16 MiB, unless a tied model stores its output layer too.
absl::StatusOr<std::map<std::string, StoredTensor>> FindWeights(const std::string& folder,
                                                                const Architecture& architecture);

}  // namespace troupe::language
