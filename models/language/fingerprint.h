#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

// Tells one model from another, wherever it lies and however it is sharded.
namespace troupe::language {

// "SHAPE", or "SHAPE-WEIGHTS". It reads 4 KiB of each tensor, so it shows a mix-up, and is no
// checksum of the files.
absl::StatusOr<std::string> Fingerprint(const std::string& folder, bool with_weights);

// InvalidArgument, with the fix, if the folder has another model. An empty `wanted` fits any.
absl::Status CheckFingerprint(std::string_view wanted, const std::string& folder,
                              bool with_weights);

}  // namespace troupe::language
